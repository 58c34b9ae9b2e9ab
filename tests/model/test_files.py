import contextlib
import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import costmodel as cm
from costmodel.core.paths import default_store
from costmodel.model import files
from costmodel.store import Store

from ..bowl import SPACE, fill, quality, search
from ..helpers import ROOT, command


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return tmp_path_factory.mktemp("trained")


@pytest.fixture
def model(trained, tmp_path):
    if not (path := trained / "model.zip").exists():
        fill(store=trained / "runs.sqlite")
        assert command("train", "--out", path, "--store", trained / "runs.sqlite")[0] == 0
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return tmp_path / path.name


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in change(members).items():
            archive.writestr(name, content)


def test_a_trained_model_ranks_without_a_store(model):
    assert quality(search(model=model, store=False).ask(2)) > 0.9
    assert quality(search(model=str(model), name="renamed").ask(2)) > 0.9


@pytest.mark.slow
def test_training_is_deterministic_whatever_the_order_of_runs(model, tmp_path):
    with Store(tmp_path / "runs.sqlite") as first, Store(default_store(), create=True) as second:
        second.add(reversed(list(first.runs())))
    again = tmp_path / "again.zip"
    subprocess.run([sys.executable, ROOT / "training/train.py", "--out", again], check=True)
    assert again.read_bytes() == model.read_bytes()


def test_a_model_says_what_it_saw_and_how_it_did(model):
    with zipfile.ZipFile(model) as archive:
        assert {name.rpartition(".")[2] for name in archive.namelist()} == {"json", "ubj"}
        index = json.loads(archive.read("model.json"))
    card = index["card"]["kernels"]["bowl"]
    assert index["version"] == 1 and "tile.count(tm)" in index["kernels"]["bowl"]["schema"]
    assert (card["runs"], card["problems"], card["targets"]) == (6 * SPACE.size, 6, ["A100"])
    scores = card["held_out"]["fraction_of_optimum"]
    assert scores["costmodel"]["1"] > scores["random"]["1"] + 0.2
    assert set(card["quality_by_objective"]) == {"regression", "ranking"}


def test_the_shipped_trees_still_say_which_features_matter():
    shares = files.shipped("gpu").gpu.trees.importances()
    assert sum(shares.values()) == pytest.approx(1) and shares["speed"] > 0


def test_a_newer_model_is_refused_untouched(model):
    newer = b'"version": 99'
    rewrite(model, lambda m: m | {"model.json": m["model.json"].replace(b'"version": 1', newer)})
    before = model.read_bytes()
    with pytest.raises(ValueError, match="version 99, which is newer"):
        search(model=model)
    fill()
    assert "newer" in command("train", "--out", model)[0]
    assert model.read_bytes() == before


@pytest.mark.parametrize("member", ["model.json", "kernel0.json", "kernel0.ubj"])
@pytest.mark.parametrize("content", [b"", b"{}", b"\x80\x04junk"])
def test_a_damaged_model_gives_one_clear_error(model, member, content):
    rewrite(model, lambda members: members | {member: content})
    with pytest.raises(ValueError, match="is damaged"):
        search(model=model)


def test_no_flipped_bit_in_the_zips_directory_gives_a_raw_error(model):
    content = model.read_bytes()
    for position in range(start := content.index(b"PK\x01\x02"), start + 46):
        flipped = bytearray(content)
        flipped[position] ^= 0x41
        model.write_bytes(flipped)
        with contextlib.suppress(files.ModelError):
            assert files.load(model).kernels


def test_damaged_trees_are_refused_or_can_be_walked(model):
    with zipfile.ZipFile(model) as archive:
        trees = archive.read("kernel0.ubj")
    refused, rng = 0, np.random.default_rng(0)
    for position in rng.integers(len(trees), size=150):
        damaged = trees[:position] + bytes([rng.integers(256)]) + trees[position + 1 :]
        rewrite(model, lambda members, damaged=damaged: members | {"kernel0.ubj": damaged})
        try:
            booster = files.load(model).kernels["bowl"].trees.booster
        except files.ModelError as error:
            refused += str(model) in str(error)
        else:
            matrix = np.zeros((2, booster.num_features()), np.float32)
            assert not booster._forest or booster._forest.inplace_predict(matrix).shape == (2,)
    assert refused > 20


def test_numpy_gives_what_xgboost_gives(monkeypatch):
    gpu, rng = files.load(files.shipped_paths()["gpu"]).gpu, np.random.default_rng(0)
    for trees in gpu.trees, gpu.failures:
        matrix = (10 ** rng.uniform(-2, 3, (300, len(trees.schema)))).astype(np.float32)
        matrix[rng.random(matrix.shape) < 0.1] = np.nan
        expected = trees.booster._booster.inplace_predict(matrix)
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "xgboost")
            patch.setitem(vars(trees.booster), "_booster", None)
            np.testing.assert_allclose(trees.booster.inplace_predict(matrix), expected, rtol=1e-5)


def test_training_refuses_bad_input(tmp_path):
    assert "has no runs" in command("train", "--out", tmp_path / "model")[0]
    fill(sizes=[256])
    assert "is not a model, so it is left alone" in command("train", "--out", default_store())[0]
    assert "no kernel 'x'; it has: bowl" in command("train", "--out", "m", "--kernel", "x")[0]
    assert "tiles has 'tm=q'" in command("train", "--out", "m", "--tiles", "tm=q")[0]
    with pytest.raises(ValueError, match="no model file"):
        search(model=tmp_path / "absent")


def test_a_model_of_other_kernels_says_so(model):
    with pytest.warns(cm.CostmodelWarning, match="knows nothing that applies to other"):
        assert len(cm.Search(cm.Space(q=[1, 2, 3]), name="other", model=model).ask(2)) == 2


def test_a_version_1_model_from_the_oldest_xgboost_loads():
    path = ROOT / "tests/fixtures/model-v1.zip"
    assert files.load(path).card["xgboost"] == "2.1.1"
    prior = files.load(path).kernels["bowl"]
    features = prior.recipe.features(prior.history.rows)
    error = prior.trees.predict(features, len(prior.history)) - prior.history.scores
    assert np.abs(error).mean() < 0.05
    assert quality(search(model=path).ask(2)) > 0.9


@pytest.mark.parametrize("name", files.shipped_paths())
def test_every_shipped_model_is_small_and_has_a_card(name):
    path = files.shipped_paths()[name]
    # More would not fit into an upload beside the kit for a GPU machine.
    assert path.stat().st_size < (3_000_000 if name == "gpu" else 500_000)
    for kernel, seen in files.load(path).card["kernels"].items():
        assert f"| `{kernel}` | {seen['runs']:,} |" in path.with_suffix(".md").read_text()
