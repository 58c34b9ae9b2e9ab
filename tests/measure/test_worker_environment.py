"""The worker finds the caller's libraries, and measures under the caller's settings."""

import importlib.util

import pytest

from ..helpers import finished

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def test_a_library_in_a_folder_of_any_name_is_imported_and_the_users_module_is_not(
    script, tmp_path
):
    for package in ("library", "mine"):
        (tmp_path / "deps" / package).mkdir(parents=True)
        (tmp_path / "deps" / package / "__init__.py").write_text(
            "import os\nIMPORTED_BY = os.getpid()\ndef where(out): out[0] = IMPORTED_BY\n"
        )
    (tmp_path / "deps/library-1.0.dist-info").mkdir()
    (tmp_path / "deps/library-1.0.dist-info/RECORD").write_text("library/__init__.py,,\n")
    text = """
    import os, sys, numpy as np, costmodel as cm
    sys.path.append(os.path.abspath("deps"))
    import library, mine
    out, calls = np.zeros(1, int), {"library": library.where, "mine": mine.where}
    factory = lambda name: cm.Call(calls[name], args=(out,), outputs=out)
    result = cm.rank_then_measure(factory, list(calls), reference=np.array([os.getpid()]))
    print(sorted((t.config, t.status) for t in result.trials))
    """
    assert finished(script(text)) == "[('library', 'wrong_result'), ('mine', 'ok')]\n"


@needs_torch
@pytest.mark.slow
def test_torchs_settings_reach_the_worker_and_the_stored_key(script):
    text = """
    import torch, costmodel as cm
    def read(out):
        is_cast = (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.bfloat16
        is_high = torch.get_float32_matmul_precision() == "high"
        out[:] = torch.tensor([torch.get_num_threads(), is_cast, is_high])
    out = torch.zeros(3)
    def is_resumed():
        read(expected := torch.zeros(3))
        factory = lambda _: cm.Call(read, args=(out,), outputs=out)
        print(cm.rank_then_measure(factory, [1], reference=expected).trials[0].resumed, end=" ")
    is_resumed()
    torch.set_num_threads(5)
    torch.set_float32_matmul_precision("high")
    with torch.autocast("cpu"):
        is_resumed()
        is_resumed()
    """
    assert finished(script(text)) == "False False True "


@needs_torch
@pytest.mark.slow
def test_torchs_operators(script):
    text = """
    import pytest, torch, costmodel as cm
    @torch.library.custom_op("mine::twice", mutates_args=["out"])
    def twice(x: torch.Tensor, out: torch.Tensor) -> None:
        out.copy_(2 * x)
    x, out = torch.ones(8), torch.zeros(8)
    def tune(function, **options):
        factory = lambda _: cm.Call(function, args=(x, out), outputs=out)
        return cm.rank_then_measure(factory, [1], reference=2 * x, **options)
    add = torch.ops.aten.add.out
    tune(lambda x, out: add(x, x, out=out))
    for own in (torch.ops.mine.twice, lambda x, out: torch.ops.mine.twice(x, out)):
        with pytest.raises(cm.TuningError, match="isolate=False"):
            tune(own)
        tune(own, isolate=False)
    print(out.any().item())
    """
    assert finished(script(text)) == "False\n"
