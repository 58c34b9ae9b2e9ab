"""Learning from problems that have winners and no times, and knowing what is new."""

import dataclasses
import itertools
import json
import zipfile

import numpy as np
import pytest

import costmodel as cm
from costmodel.backends.extraction import extract_structure
from costmodel.core.columns import Table
from costmodel.features.formula import Costs
from costmodel.model import files, losses
from costmodel.model.compilers import SHIPPED
from costmodel.model.dataset import Dataset
from costmodel.model.model import Model
from costmodel.model.settings import DEFAULTS, Boosting
from costmodel.model.trees import Trees
from costmodel.store import Problem
from costmodel.targets import machine_of
from costmodel.training.evaluation.stand_ins import stand_in_for

pytest.importorskip("triton")
AXES = {"BLOCK_SIZE_M": [64, 128], "BLOCK_SIZE_N": [64, 128], "BLOCK_SIZE_K": [32, 64]}
AXES |= {"num_warps": [4, 8], "num_stages": [2, 3]}
MATMULS = [dict(zip(AXES, own, strict=True)) for own in itertools.product(*AXES.values())]
ODD = MATMULS[2]  # small tiles and many warps, which no formula favours
SMALL = Boosting(fits=3, rounds=30, depth=8, rate=0.13, leaf=1)
QUICK = dataclasses.replace(DEFAULTS, from_times=SMALL, from_winners=SMALL)


def candidates(shape, configs, target="A100"):
    problem = Problem("any", cm.Target(target), shape, {})
    factory = stand_in_for([*shape, *configs[0]]).factory_for(shape)
    structure = extract_structure(factory, problem.target, configs, np.inf)
    data = Dataset.unlabelled(problem, Table.of(configs))
    return data.with_structure(np.arange(len(configs)), structure)


def matmul(side, target="A100"):
    return candidates({"M": side, "N": side, "K": 1024, "dtype": "float16"}, MATMULS, target)


def gated(target):
    shape = {"D": 4096, "num_tokens": 64, "n_elements": 0, "dtype": "float16"}
    return candidates(shape, [{"BLOCK_SIZE": size, "num_warps": 4} for size in (256, 1024)], target)


def won(side):
    is_best = np.array([config == ODD for config in MATMULS])
    return dataclasses.replace(matmul(side), is_best=is_best, weight=np.ones(len(MATMULS)))


def timed(side):
    seconds = np.array([1e-3 * config["num_warps"] for config in MATMULS])
    return dataclasses.replace(matmul(side, "V100"), seconds=seconds, weight=np.ones(len(MATMULS)))


@pytest.fixture(scope="module")
def both():
    sides = range(1024, 5120, 256)
    return Model(settings=QUICK).fit(Dataset.joined([*map(won, sides), *map(timed, sides)]), {})


def first(model, data):
    return MATMULS[model.predict(data).mean.argmax()]


def test_one_fit_learns_one_gpu_from_winners_and_another_from_times(both):
    assert first(both, matmul(3200)) == ODD != first(files.DEFAULT, matmul(3200))
    assert first(both, matmul(3200, "V100"))["num_warps"] == 4


def test_winners_are_not_heard_on_what_was_timed_or_on_another_kind_of_kernel(both):
    deaf = dataclasses.replace(both.gpu, winners=None)

    def is_heard(data):
        return not np.array_equal(both.gpu.forecast(data).scores, deaf.forecast(data).scores)

    assert is_heard(matmul(3200))
    assert not is_heard(matmul(3200, "V100"))
    assert not is_heard(gated("A100"))


def test_a_users_times_do_not_shift_the_ground_under_the_trees_that_they_add(both):
    seconds = np.array([1e-3 * config["num_stages"] for config in MATMULS])
    own = dataclasses.replace(matmul(1024), seconds=seconds, weight=np.ones(len(MATMULS)))
    fitted, data = both.fit(own, {}).gpu, matmul(3200)
    ground = dataclasses.replace(fitted, added=None)
    assert len(fitted.seen) > len(both.gpu.seen)
    assert np.array_equal(ground.forecast(data).scores, both.gpu.forecast(data).scores)


def test_a_file_of_version_3_keeps_its_formula_and_what_it_has_seen(both, tmp_path):
    plain = dataclasses.replace(both, gpu=dataclasses.replace(both.gpu, winners=None))
    files.save(plain, path := tmp_path / "model.zip")
    later = ("barrier_s", "run_gap_bytes", "starved_s", "drain")
    with zipfile.ZipFile(path) as new, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        index = json.loads(new.read("model.json")) | {"version": 3}
        index["gpu"]["seen"] = np.delete(index["gpu"]["seen"], 10, axis=1).tolist()
        for name in (*later, "memory_overlap"):
            del index["gpu"]["costs"][name]
        for name in new.namelist():
            old.writestr(name, json.dumps(index) if name == "model.json" else new.read(name))
    gpu = files.load(tmp_path / "old.zip").gpu
    assert np.array_equal(gpu.seen, both.gpu.seen)
    assert [getattr(gpu.costs, name) for name in later] == [0] * 4
    assert gpu.costs.memory_overlap == gpu.costs.overlap
    assert gpu.costs.to_store() == index["gpu"]["costs"]


@pytest.mark.parametrize("bad", [{"drain": None}, {"memory_overlap": 0}, {"matrix": -1}])
def test_costs_that_no_formula_can_use_are_refused(bad):
    with pytest.raises((TypeError, ValueError)):
        Costs.stored(Costs().to_store() | bad)


def test_winners_alone_are_enough():
    data = Dataset.joined([won(side) for side in range(1024, 5120, 256)])
    assert first(Model(settings=QUICK).fit(data, {}), matmul(3200)) == ODD


def test_the_listwise_gradient_is_that_of_the_cross_entropy():
    data, rng = Dataset.joined([won(1024), won(2048)]), np.random.default_rng(0)
    rows, (earlier, chances, output) = np.arange(len(data)), rng.random((3, len(data))) / 2

    def entropy(output):
        logits = ((earlier**2 + output) * chances**2 / DEFAULTS.near_tie).reshape(2, -1)
        return np.logaddexp.reduce(logits, 1).sum() - logits.ravel()[data.is_best].sum()

    gradient, _ = losses.listwise(data, rows, data.weight, DEFAULTS, earlier, chances)(output)
    slopes = [
        (entropy(output + step) - entropy(output)) / 1e-6 for step in 1e-6 * np.eye(len(rows))
    ]
    unit = DEFAULTS.winner_weight * DEFAULTS.near_tie**2
    assert gradient / unit == pytest.approx(slopes, abs=1e-3)


def test_averaged_fits_give_the_mean_of_what_each_gives_alone():
    x, rows = np.linspace(0, 1, 50, dtype=np.float32), np.arange(50)
    how = {"rounds": 5, "eta": 0.5, "max_depth": 2, "max_bin": 64, "base_score": 0}
    fits = [(rows, lambda out, y=y: (out - y, np.ones(50))) for y in (x**2, np.cos(9 * x))]
    together, *alone = (
        Trees.averaged({"x": x}, some, how, {}).output({"x": x}, 50)
        for some in (fits, fits[:1], fits[1:])
    )
    assert together == pytest.approx(np.mean(alone, axis=0), abs=1e-5)


def test_the_deviation_grows_from_timed_to_won_to_unseen(both):
    timed, won, foreign, other = (
        both.predict(data).deviation
        for data in (matmul(3200, "V100"), matmul(3200), matmul(3200, "MI300X"), gated("V100"))
    )
    assert timed == pytest.approx(DEFAULTS.deviation_of_a_reading, abs=0.005)
    assert timed < won < min(foreign, other) <= DEFAULTS.deviation_of_a_novelty


def test_what_it_has_seen_is_saved_and_must_be_whole(both, tmp_path):
    files.save(both, path := tmp_path / "model.zip")
    loaded, fitted = (model.predict(matmul(3200)) for model in (files.load(path), both))
    assert (loaded.deviation, loaded.mean) == (fitted.deviation, pytest.approx(fitted.mean))
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "cut.zip", "w") as cut:
        index = json.loads(whole.read("model.json"))
        assert index["version"] == 4
        index["gpu"]["seen"] = [[1, 2]]
        for name in whole.namelist():
            cut.writestr(name, json.dumps(index) if name == "model.json" else whole.read(name))
    with pytest.raises(files.ModelError, match="damaged"):
        files.load(tmp_path / "cut.zip")


def test_an_order_in_which_neighbours_share_nothing_comes_second(both):
    data, rows = matmul(3200), np.zeros(2, int)
    assert (data.structure["neighbour_share"] > 0.3).all()
    pair = data.take(np.arange(2))
    twins = {name: values[rows] for name, values in data.structure.items()}
    pair = dataclasses.replace(pair, structure=twins | {"neighbour_share": np.array([0, 0.1])})
    apart, sharing = both.gpu.forecast(pair).scores
    assert 0.95 * sharing < apart < sharing


def test_no_stages_is_a_risk_on_amd_alone():
    configs = [MATMULS[0] | {"num_stages": stages} for stages in (0, 1)]
    for target, is_risky in ("MI300X", True), ("H100", False):
        data = candidates({"M": 512, "N": 512, "K": 512, "dtype": "float16"}, configs, target)
        none, one = SHIPPED.predict(data.structure, machine_of(cm.Target(target)))["failure"]
        assert (none > one + 0.3) == is_risky
