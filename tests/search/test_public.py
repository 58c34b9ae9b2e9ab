import math

import numpy as np
import pytest

import costmodel as cm

from ..bowl import SPACE, TILES, quality, run, seconds
from ..helpers import stored_runs


def teach(name="bowl", sizes=(256, 512, 2048, 4096), count=40):
    for m in sizes:
        run(cm.Search(SPACE, name=name, shape={"m": m}, target="A100", seed=m), count, m)


def test_ask_never_repeats_and_runs_out():
    search = cm.Search(cm.Space(t=range(10)))
    search.tell({"t": "3"}, 1.0)
    asked = search.ask(4) + search.ask(4)
    search.tell(asked[0], status="compile_error")
    asked += search.ask(4)
    assert sorted(config.t for config in asked) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert search.ask(4) == []


def test_first_picks_are_spread_and_seeded():
    picks = [cm.Search(SPACE, seed=seed).ask(6) for seed in range(10)]
    for six in picks:
        assert len({c.tm for c in six}) >= 3 and len({c.order for c in six}) == 2
    assert picks[0] == cm.Search(SPACE, seed=0).ask(6) != picks[1]


def test_it_learns_within_a_search():
    ours = [quality(run(cm.Search(SPACE, store=False, seed=seed), 20)) for seed in range(8)]
    assert np.mean(ours) > 0.95


@pytest.mark.parametrize("target", ["A100", "H100", "Some other chip"])
def test_a_new_shape_starts_from_the_store(target):
    teach()
    assert quality(cm.Search(SPACE, name="bowl", shape={"m": 1024}, target=target).ask(3)) > 0.8


def test_histories_are_kept_apart_by_name():
    teach(sizes=[1024])
    other = {"name": "other", "shape": {"m": 1024}}
    assert cm.Search(SPACE, **other).ask(3) == cm.Search(SPACE, store=False, **other).ask(3)


def test_ranking_survives_a_changed_space():
    teach()
    changed = cm.Space(
        stages=[1, 2], order=["columns", "rows", "snake"], unroll=[1, 2, 4, 8], tn=TILES, tm=TILES
    )
    search = cm.Search(changed, name="bowl", shape={"m": 1024, "batch": 2}, target="A100")
    assert quality(search.ask(4)) > 0.8


def test_it_learns_from_failures():
    for m in (256, 512, 2048):
        search = cm.Search(SPACE, name="bowl", shape={"m": m}, seed=m)
        for config in np.random.default_rng(m).choice(list(SPACE), 60):
            failed = config["unroll"] == 8
            search.tell(config, seconds(config, m), status="compile_error" if failed else "ok")
    asked = cm.Search(SPACE, name="bowl", shape={"m": 1024}).ask(4)
    assert all(config.unroll != 8 for config in asked)


def test_every_report_is_stored():
    search = cm.Search(cm.Space(t=[1, 2]), name="k", shape={"m": "64"}, target="A100")
    search.tell({"t": 1.0}, 0.5)
    search.tell({"t": 1}, 0.7)
    search.tell({"t": 2}, status="timeout", error="slow")
    assert [(r.problem.shape, r.config, r.status, r.seconds, r.error) for r in stored_runs()] == [
        ({"m": 64}, {"t": 1}, "ok", 0.5, None),
        ({"m": 64}, {"t": 1}, "ok", 0.7, None),
        ({"m": 64}, {"t": 2}, "timeout", None, "slow"),
    ]


@pytest.mark.parametrize(
    ("args", "options", "cause"),
    [
        (({"t": 1},), {}, "needs seconds"),
        (({"t": 1}, -1.0), {}, "positive"),
        (({"t": 1}, math.nan), {}, "positive"),
        (({"t": 1},), {"status": "bad"}, "status must be"),
        (({"t": 9}, 1.0), {}, "not a legal config"),
    ],
)
def test_bad_reports_are_refused(args, options, cause):
    with pytest.raises(ValueError, match=cause):
        cm.Search(cm.Space(t=[1])).tell(*args, **options)
