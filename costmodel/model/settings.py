"""The numbers that shape the cost model. docs/figures.md says what they were chosen on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Boosting:
    """How one set of trees for GPUs is grown. Each comment says what a larger value does."""

    fits: int  # that are averaged: steadiness, against the size of the file and a first ask's time
    rounds: int  # fit, against the same
    depth: int  # the same
    rate: float  # fit in those rounds, against smoothness
    leaf: float  # the least weight of runs in a leaf: smoothness, against detail
    damping: float = 1  # a weight with no error that each leaf gets: the same
    features: float = 0.25  # the share that a split chooses from: fit, against robustness


@dataclass(frozen=True)
class ModelSettings:
    """Each comment says what a larger value buys, or what it costs."""

    # Trees.
    base_weight: float = 0.1  # attention to slow runs, beside a fast one's 1
    failure_weight: float = 0.4  # avoiding failures, against ordering the rest
    forgiven: float = 0.9  # of a whole problem's error: order, against calibration
    plenty_of_rows: int = 10_000  # kept before slow runs are thinned: detail, against time

    # The pretrained stage for GPUs.
    from_times: Boosting = Boosting(fits=3, rounds=130, depth=8, rate=0.13, leaf=10)
    from_winners: Boosting = Boosting(3, 220, 8, rate=0.4, leaf=30, damping=1000, features=0.15)
    added: Boosting = Boosting(fits=1, rounds=60, depth=4, rate=0.065, leaf=10)  # by a user's fit
    winner_weight: float = 30  # of a problem with only winners, beside a fast run's 1
    near_tie: float = 0.05  # the lead in squared score that wins e times as often: noise in winners
    listed_rows: int = 500_000  # of such problems in one fit: detail, against time
    sweep_rows: int = 200  # learned from one problem: detail, against the many small problems
    usual_problems: int = 500  # of a kernel on a GPU, below which each of them counts more

    # The residual model, by which a user's runs on the same GPU correct it. Errors are in log time.
    latest_runs: int = 400  # that it learns from: detail, against the time of a first ask
    tile_error: float = 0.07  # that tiles and options explain: the runs, against the pretrained
    load_error: float = 0.1  # that the load on the hardware explains: the same
    joint_error: float = 0.15  # that only both together explain: the same
    shape_error: float = 0.04  # of like configs on one shape: caution, against learning soon
    run_error: float = 0.04  # of one run alone: the same
    problem_error: float = 1.0  # that a whole problem shares: order, against absolute times
    largest_error: float = 0.5  # beside the problem's other runs: learning cliffs, against outliers
    failure_error: float = 0.3  # as which a failure counts: avoiding its neighbours
    other_kernel: float = 0.6  # the share of an error that carries over to a kernel of its kind
    other_kind: float = 0.3  # and to one of another kind, as from matmul to attention
    tile_reach: float = 2.0  # in doublings: generalising, against detail
    load_reach: float = 1.0  # the same
    runs_for_half_trust: int = 10  # caution with a few runs, against learning soon

    # As how many of a user's runs of the kernel the stages before count: against those runs.
    structure_runs: float = 150  # the pretrained stage
    shipped_runs: float = 60  # the shipped model of a bundled kernel
    guess_runs: float = 10  # the formulas alone
    outgrown: int = 20  # times that many runs, and the last two are left out, which saves time
    few_runs: int = 5  # of each problem that has a structure, which are not counted
    described_share: float = 0.2  # of the rest: options that no structure shows, against noise

    # The formulas.
    roofline_trust: float = 0.75  # a kernel's roofline, against the guess from its parameters
    telling_geometry: float = 0.7  # the score below which a launch's geometry alone is heeded

    # Stored problems as neighbours. A distance is in doublings of one extent.
    neighbours: int = 8  # robustness, against nearness
    other_value: float = 1.0  # the distance to another dtype; each makes such runs count less
    other_layout: float = 0.3
    other_build: float = 1.0  # another compiler, source or numeric contract
    other_device: float = 2.0
    other_vendor: float = 2.0  # on top of that
    other_generation: float = 0.5
    nearness: float = 0.3  # added to a distance: near problems, against the very same one
    falloff: float = 1.5  # the nearest problem, against the others
    tree_weight: float = 0.1  # for each problem that the trees saw: trees, against neighbours
    most_tree_weight: float = 50.0
    same_problem: float = 1.5  # times the trees' weight, at least, for runs of this very problem

    # Deviations. Larger ones let fresh times overrule a prediction sooner.
    least_deviation: float = 0.04
    deviation_of_no_runs: float = 0.15
    deviation_of_a_guess: float = 0.2  # for a kernel with no runs
    deviation_of_a_reading: float = 0.1  # if the pretrained model for GPUs has read it
    deviation_of_a_novelty: float = 0.2  # and if it is unlike all that this has learned from

    # The Gaussian processes, which learn within one search.
    noise: float = 0.02  # a time's variance: smoothing, against believing each time
    disturbed_noise: float = 0.3  # more of it, for a time taken under contention
    weight_spread: float = 1.2  # log sd of a parameter's weight: adapting, against overfitting
    reach: float = 6.0  # the squared distance across a space: detail, against generalising
    roughness: float = 3.0  # the same, for what a prediction gets wrong, which changes faster
    slope: float = 0.5  # by which a prediction may overstate or understate differences
    noise_if_read: float = 0.3  # in place of those two, after the pretrained model for GPUs
    slope_if_read: float = 0.15
    round_bonus: float = 0.3  # for a size that is a power of two: convention, against surprises
    fitting_steps: int = 20  # fit, against the time of an ask
    # Times, before the hyperparameters are fitted. That imports SciPy, which a short search of a
    # kernel that has been read can do without.
    fewest_to_fit: int = 3
    fewest_to_fit_if_read: int = 11
    refit_growth: float = 1.08  # of the data between fits: the time of an ask, against fit

    # What each view of a parameter is expected to matter, against the others.
    order_weight: float = 1.0  # its place among the values
    choice_weight: float = 0.4  # a flag or a category
    identity_weight: float = 0.04  # the very value
    alignment_weight: float = 0.25
    product_weight: float = 0.3  # with a related parameter


DEFAULTS = ModelSettings()
