import contextlib
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import costmodel as cm
from costmodel.columns import Table
from costmodel.features import Recipe, Rows, as_matrix
from costmodel.model import files, stored
from costmodel.model.history import History
from costmodel.model.lookup import shipped_models
from costmodel.model.per_kernel import KernelModel
from costmodel.paths import default_store
from costmodel.store import Problem, Run, Store
from costmodel.workloads import workload

from .bowl import SPACE, fill, quality, run, seconds
from .helpers import ROOT, command, finished


def search(m=1024, **options):
    return cm.Search(SPACE, **{"name": "bowl", "shape": {"m": m}, "target": "A100"} | options)


@pytest.fixture
def model(tmp_path):
    fill(store=tmp_path / "runs.sqlite")
    path = tmp_path / "model.zip"
    assert command("train", "--out", path, "--store", tmp_path / "runs.sqlite")[0] == 0
    return path


@pytest.fixture
def fits(monkeypatch):
    calls, fit = [], KernelModel.fit
    monkeypatch.setattr(KernelModel, "fit", lambda *args: calls.append(1) or fit(*args))
    return calls


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in change(members).items():
            archive.writestr(name, content)


def test_a_trained_model_ranks_without_a_store(model):
    assert quality(search(model=model, store=False).ask(2)) > 0.9
    assert quality(search(model=str(model), name="renamed").ask(2)) > 0.9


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


def test_a_newer_model_is_refused_untouched(model):
    newer = b'"version": 2'
    rewrite(model, lambda m: m | {"model.json": m["model.json"].replace(b'"version": 1', newer)})
    before = model.read_bytes()
    with pytest.raises(ValueError, match="version 2, which is newer"):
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


def test_training_refuses_bad_input(tmp_path):
    assert "has no runs" in command("train", "--out", tmp_path / "model")[0]
    fill(sizes=[256])
    assert "is not a model, so it is left alone" in command("train", "--out", default_store())[0]
    assert "no kernel 'x'; it has: bowl" in command("train", "--out", "m", "--kernel", "x")[0]
    assert "--tiles has 'tm=q'" in command("train", "--out", "m", "--tiles", "tm=q")[0]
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


def test_an_unchanged_store_reuses_its_prior_in_another_process_too(fits, script):
    fill()
    first = search().ask(3)
    assert search().ask(3) == first and len(fits) == 1
    other = """
        import costmodel as cm
        from costmodel.model.per_kernel import KernelModel
        from tests.bowl import SPACE
        KernelModel.fit = None
        print(cm.Search(SPACE, name="bowl", shape={"m": 1024}, target="A100").ask(3))
    """
    assert finished(script(other)).strip() == str(first)


def test_a_few_new_runs_count_at_once_and_many_refit(fits):
    fill()
    odd, measured = {"tm": 32, "tn": 16, "unroll": 4, "order": "columns"}, search()
    for config in measured.ask(3):
        measured.tell(config, seconds(config))
    measured.tell(odd, 1e-5)
    assert odd in search().ask(2) and len(fits) == 1
    fill(sizes=[300])
    search()
    assert len(fits) == 2


def test_a_store_made_anew_at_the_same_path_shares_no_prior(tmp_path):
    fill()
    assert quality(search().ask(1)) > 0.8
    default_store().unlink()
    fill(time=lambda config, m: 1 / seconds(config, m))
    assert quality(search().ask(1)) < 0.3
    stored._kept.clear()
    assert quality(search().ask(1)) < 0.3


def test_a_backwards_history_is_noticed_and_overcome():
    fill(time=lambda config, m: 1 / seconds(config, m))
    misled = search()
    with pytest.warns(cm.CostmodelWarning, match="stopped predicting") as caught:
        assert quality(run(misled, 40)) > 0.9
    assert len(caught) == len(misled.notes) == 1


def test_a_true_history_raises_no_alarm():
    fill()
    trusting = search()
    assert quality(run(trusting, 40)) == 1 and not trusting.notes


@pytest.mark.filterwarnings("ignore:the history")
def test_runs_from_the_same_compiler_count_for_more():
    for compiler, best in (("old", 0), ("new", 9)):
        space = [{"t": t} for t in range(10)]
        told = cm.Search(space, name="k", context={"compiler": compiler}, model=False)
        for config in space:
            told.tell(config, 1 + abs(config["t"] - best))
    for compiler, best in (("old", 0), ("new", 9)):
        assert cm.Search(space, name="k", context={"compiler": compiler}).ask(1) == [{"t": best}]


def test_names_may_differ_in_case():
    fill()
    shouted = [{name.upper(): config[name] for name in config} for config in SPACE]
    [first] = cm.Search(shouted, name="bowl", shape={"M": 1024}, target="A100").ask(1)
    assert {name.lower(): value for name, value in first.items()} == search().ask(1)[0]


def test_an_extractor_adds_what_the_parameters_hide():
    worth = np.random.default_rng(0).permutation(200)
    space = [{"id": f"variant {i}"} for i in range(200)]
    with Store(default_store(), create=True) as store:
        problem = Problem("k", cm.Target("A100"), {})
        known = [i for i in range(200) if i % 2]
        store.add(Run(problem, space[i], "ok", 1 + worth[i] / 20) for i in known)
    extractors = [lambda config, shape, target: {"worth": worth[int(config.id.split()[1])]}]
    asked = cm.Search(space[::2], name="k", target="A100", extractors=extractors).ask(1)
    assert worth[space.index(asked[0])] < 15


def test_a_problem_has_the_same_features_in_training_and_alone():
    configs = [{"tm": tm, "stages": stages} for tm in (1, 16, 48) for stages in (1, 2, 4)]
    shapes = [
        {"m": m, "stride": s, "dtype": d} for m, s, d in [(2, 1, "float16"), (96, 64, "int8")]
    ]
    targets = [cm.Target("A100"), cm.Target("unknown")]
    both = Rows(Table.of(configs * 2), shapes, targets, np.repeat([0, 1], len(configs)))
    recipe = Recipe.infer(both, {}).anchored(both.configs)
    trained = recipe.features(both)
    assert "physics.estimate/best" in trained
    for problem in (0, 1):
        alone = Rows(Table.of(configs[:2]), [shapes[problem]], [targets[problem]], np.zeros(1, int))
        np.testing.assert_array_equal(
            as_matrix(recipe.features(alone), list(trained), 2),
            as_matrix(trained, list(trained), 18)[9 * problem :][:2],
        )


def test_physics():
    config = {"BLOCK_M": 64, "BLOCK_N": 32, "BLOCK_K": 16, "num_stages": 3, "num_warps": 4}
    shape = {"m": 1000, "n": 256, "k": 64, "dtype": "torch.float16"}
    configs = Table.of([config | {"tiles": [2, 8], "order": "a"}])
    rows = Rows(configs, [shape], [cm.Target("A100")], np.zeros(1, int))
    found = {name: v[0] for name, v in Recipe.infer(rows, {}).features(rows).items()}
    wanted = {
        "tile.count(BLOCK_M)": 16,
        "tile.waste(BLOCK_M)": 1.024,
        "tile.remainder(BLOCK_M)": 40 / 64,
        "physics.wave_fill": 128 / 216,
        "physics.footprint/shared_bytes": (64 + 32) * 16 * 2 * 3 / (164 * 1024),
        "physics.threads": 128,
        "shape.alignment(m)": 3,
        "config.tiles[1]": 8,
        'config.order="a"': 1,
        "target.cores": 108,
    }
    assert {name: found[name] for name in wanted} == pytest.approx(wanted)


def test_tiles_are_found_from_the_data_when_names_say_nothing():
    rng, runs = np.random.default_rng(0), []
    for _ in range(30):
        shape = {"alpha": int(rng.integers(20, 200)), "beta": int(rng.integers(20, 200))}
        problem = Problem("k", cm.Target("A100"), shape)
        for config in cm.Space(first=[8, 32, 64, 128], second=[8, 32, 64, 128]):
            padded = -(-shape["beta"] // config.first) * -(-shape["alpha"] // config.second)
            runs.append(Run(problem, config, "ok", padded * (config.first * config.second + 99.0)))
    with Store(default_store(), create=True) as store:
        store.add(runs)
        prior = KernelModel.fit(History.of(store.times()))
    assert prior.recipe.tiles == {"first": "beta", "second": "alpha"}


def test_declared_tiles_must_exist():
    with pytest.raises(ValueError, match="tiles names 'rows', but the shape has: m"):
        search(tiles={"tm": "rows"})


def test_the_shipped_generic_prior_avoids_tiles_far_larger_than_the_problem():
    space = cm.Space(BM=[16, 32, 64, 128, 256], BN=[16, 32, 64, 128, 256], BK=[32, 64])
    shapes = [{"m": 16, "n": 16384, "k": 4096}, {"m": 8192, "n": 8192, "k": 4096}]
    thin, square = (cm.Search(space, shape=shape, target="H100").ask(1)[0] for shape in shapes)
    assert thin.BM <= 32 and min(square.BM, square.BN) >= 64


def test_a_bundled_workload_starts_from_its_shipped_prior():
    options = {"name": "matmul", "shape": {"m": 700, "n": 700, "k": 700}, "target": "some CPU"}
    [first] = cm.Search(workload("matmul").space, **options).ask(1)
    assert first.mr * first.nv >= 12
    assert cm.Search(workload("matmul").space, **options, model=False)._ranker.prediction is None


@pytest.mark.parametrize("name", shipped_models())
def test_every_shipped_model_is_small_and_has_a_card(name):
    path = shipped_models()[name]
    assert path.stat().st_size < 500_000
    for kernel, seen in files.load(path).card["kernels"].items():
        assert f"| `{kernel}` | {seen['runs']:,} |" in path.with_suffix(".md").read_text()
