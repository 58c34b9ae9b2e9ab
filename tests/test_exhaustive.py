import inspect

import numpy as np
import pytest

import costmodel as cm
from costmodel.features import roofline
from costmodel.structure import structure_of
from costmodel.workloads import workload

from .helpers import SLOW, Doubling
from .tiles import ct

X = np.arange(4096, dtype=np.float32)


@ct.kernel
def shifted(x, out, tile: ct.Constant[int], by: ct.Constant[int]):
    ct.store(out, ct.bid(0), ct.load(x, ct.bid(0), tile) + by)


def search(space, kernel=shifted, by=lambda tile: 1, **options):
    def args(tile):
        return X, np.zeros_like(X), tile, by(tile)

    return cm.exhaustive_search(space, None, lambda t: (ct.cdiv(4096, t),), kernel, args, **options)


def test_it_takes_all_that_cuda_tile_does():
    ours = list(inspect.signature(cm.exhaustive_search).parameters.values())
    theirs = inspect.signature(ct.tune.exhaustive_search).parameters.values()
    assert [(p.name, p.kind, p.default) for p in ours[:-4]] == [
        (p.name, p.kind, p.default) for p in theirs
    ]


def test_results_are_cuda_tiles_own_and_outputs_are_not_compared(capsys):
    result = search([1, 48, 256], by=lambda tile: tile, hints_fn=lambda _: {"occupancy": 2})
    assert isinstance(result, ct.tune.TuningResult)
    assert result.best == min(result.successes, key=lambda one: one.mean_us)
    assert {one.config for one in result.successes} == {1, 256}
    assert result.best.mean_us > 0 and result.best.num_samples > 1
    [(config, kind, message)] = result.failures
    assert (config, kind) == (48, ct.TileTypeError) and "power of two" in message
    assert "2 succeeded, 1 failed" in capsys.readouterr().out


def test_k_a_function_of_the_config_and_a_reference(capsys):
    how = {"quiet": True, "reference": X + 1, "flush_l2": False}
    result = search([2**i for i in range(9)], lambda _: shifted, k=2, **how)
    assert len(result.successes) == 2 and not capsys.readouterr().out
    with pytest.raises(ValueError, match=r"(?s)No valid config.*differs from the reference"):
        search([64], by=lambda _: 2, **how)
    with pytest.raises(ValueError, match="empty"):
        search([])


def test_reading_the_kernel_ranks_configs_whose_names_say_nothing():
    tiles, out = dict(zip("abcdefg", (1, 2, 1, 512, 2, 1, 4), strict=True)), np.zeros_like(X)

    def factory(name):
        return cm.CuTileKernel(shifted, grid=4096 // tiles[name], args=(X, out, tiles[name], 1))

    assert cm.rank_then_measure(factory, list(tiles), k=1).best.config == "d"


def test_a_trial_holds_its_structure_and_a_kernel_that_only_moves_data_gets_no_estimate():
    case = workload("transpose").case(64, 64, "cpu")
    space = cm.Space(tm=[8, 16, 32], tn=[32])
    [trial] = cm.rank_then_measure(case.factory, space, k=1, reference=case.reference).trials
    assert trial.details["structure"]["once_loaded_bytes"] == 4 * 32 * trial.config.tm
    structure = structure_of([trial.details["structure"]])
    assert np.isnan(roofline.cycles(structure, cm.Target.detect("cpu"))).all()


def test_identical_binaries_are_timed_once_and_tie():
    doubling = Doubling()
    result = doubling.tune("RIGHT", "RIGHT /* the same */", SLOW)
    same = [trial for trial in result.trials if trial.config["body"] != SLOW]
    assert same[0].samples == same[1].samples and len(result.ties) == 1


def test_cuda_tiles_limit_on_the_compiler_holds_for_our_builds(tmp_path, monkeypatch):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\n[ "$1" = --version ] || sleep 999\necho stalling')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    with ct.compiler_timeout(2), pytest.raises(ValueError, match=r"Compiler.*over 2 s"):
        search([64], quiet=True)
