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
from costmodel.model import files, losses
from costmodel.model.dataset import Dataset
from costmodel.model.model import Model
from costmodel.model.settings import DEFAULTS
from costmodel.model.trees import Trees
from costmodel.store import Problem
from costmodel.training.evaluation.stand_ins import stand_in_for

pytest.importorskip("triton")
AXES = {"BLOCK_SIZE_M": [64, 128], "BLOCK_SIZE_N": [64, 128], "BLOCK_SIZE_K": [32, 64]}
AXES |= {"num_warps": [4, 8], "num_stages": [2, 3]}
MATMULS = [dict(zip(AXES, own, strict=True)) for own in itertools.product(*AXES.values())]
ODD = MATMULS[2]  # small tiles and many warps, which no formula favours
QUICK = dataclasses.replace(DEFAULTS, gpu_rounds=30, gpu_leaf=1)


def candidates(shape, configs, target="A100"):
    problem = Problem("any", cm.Target(target), shape, {})
    factory = stand_in_for([*shape, *configs[0]]).factory_for(shape)
    structure = extract_structure(factory, problem.target, configs, np.inf)
    data = Dataset.unlabelled(problem, Table.of(configs))
    return data.with_structure(np.arange(len(configs)), structure)


def matmul(side, target="A100"):
    return candidates({"M": side, "N": side, "K": 1024, "dtype": "float16"}, MATMULS, target)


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
    shape = {"D": 4096, "num_tokens": 64, "n_elements": 0, "dtype": "float16"}
    gated = candidates(
        shape, [{"BLOCK_SIZE": size, "num_warps": 4} for size in (256, 1024)], "V100"
    )
    timed, won, foreign, other = (
        both.predict(data).deviation
        for data in (matmul(3200, "V100"), matmul(3200), matmul(3200, "MI300X"), gated)
    )
    assert timed == pytest.approx(DEFAULTS.deviation_of_a_reading, abs=0.005)
    assert timed < won < min(foreign, other) <= DEFAULTS.deviation_of_a_novelty


def test_what_it_has_seen_is_saved_and_must_be_whole(both, tmp_path):
    files.save(both, path := tmp_path / "model.zip")
    assert files.load(path).predict(matmul(3200)).deviation == both.predict(matmul(3200)).deviation
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "cut.zip", "w") as cut:
        index = json.loads(whole.read("model.json"))
        assert index["version"] == 3
        index["gpu"]["seen"] = [[1, 2]]
        for name in whole.namelist():
            cut.writestr(name, json.dumps(index) if name == "model.json" else whole.read(name))
    with pytest.raises(files.ModelError, match="damaged"):
        files.load(tmp_path / "cut.zip")
