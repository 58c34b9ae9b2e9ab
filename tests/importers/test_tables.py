"""The tables of vLLM and SGLang, in and out. The entries here are made up."""

import json
import subprocess
import sys

import pytest

from costmodel.core.paths import default_store
from costmodel.store import Problem, Store, StoredWinner
from costmodel.targets import Target

from ..helpers import ROOT, command, stored_runs


def entry(rows, **more):
    tiles = {"BLOCK_SIZE_N": 64, "BLOCK_SIZE_M": rows, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1}
    return tiles | {"num_warps": 4, "num_stages": 3} | more


TABLE = {"8": entry(16), "1": entry(32), "512": entry(64)}
H200 = "E=8,N=7168,device_name=NVIDIA_H200.json"
OF_VLLM = {
    H200: TABLE,
    "E=8,N=7168,device_name=NVIDIA_H200_NVL.json": {
        "triton_version": "3.5.0",
        "1": entry(16, SPLIT_K=1),
    },
    "E=4,N=64,device_name=Intel(R)_Arc(TM)_Pro_B60_Graphics.json": {"1": entry(16, grf_mode="256")},
    "E=4,N=64,device_name=NVIDIA_H20-3e,dtype=fp8,block_shape=[128,128]_down.json": {
        "2": {"USE_TMA": False},
        "4": entry(16, USE_TMA=True),
    },
    "N=64,K=256,device_name=AMD_Instinct_MI300X,dtype=int8_w8a8,block_shape=[128,128].json": TABLE,
}
OF_SGLANG = {
    f"configs/triton_3_2_0/{H200}": TABLE,
    f"configs/triton_3_5_1/{H200}": {"1": entry(128)},
    "configs/triton_3_5_1/E=8,N=64,device_name=NVIDIA_L20,per_channel_quant=True.json": TABLE,
    "N=512,K=256,device_name=NVIDIA_B200,dtype=fp8_w8a8,block_shape=[128, 128].json": TABLE,
}


def written(folder, tables):
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(table, indent=4) + "\n")
    return folder


def texts_in(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*.json")}


def test_a_table_is_a_winner_for_each_count_of_tokens(tmp_path):
    assert "3 of them new" in command("import", file := written(tmp_path, {H200: TABLE}) / H200)[1]
    assert "0 of them new" in command("import", file)[1]
    [first, *_] = runs = stored_runs()
    assert {(run.problem.kernel, run.problem.target.model, run.status) for run in runs} == {
        ("fused_moe", "H200", "best")
    }
    assert (first.problem.shape, first.config) == ({"E": 8, "N": 7168, "M": 8}, entry(16))


@pytest.mark.parametrize(("engine", "tables"), [("vllm", OF_VLLM), ("sglang", OF_SGLANG)])
def test_a_folder_of_tables_exports_as_it_was(engine, tables, tmp_path):
    assert command("import", written(tmp_path / "in", tables))[0] == 0
    assert command("export", "--format", engine, "--out", tmp_path / "out")[0] == 0
    assert texts_in(tmp_path / "out") == texts_in(tmp_path / "in")


def test_each_engine_gets_only_what_it_can_load_and_prefers_its_own(tmp_path):
    command("import", written(tmp_path / "a", OF_VLLM), written(tmp_path / "b", OF_SGLANG))
    for engine in "vllm", "sglang":
        command("export", "--format", engine, "--out", tmp_path / engine)
    vllm, sglang = texts_in(tmp_path / "vllm"), texts_in(tmp_path / "sglang")
    assert json.loads(vllm[H200]) == TABLE and "per_channel" not in str(vllm.keys())
    assert "N=512,K=256,device_name=NVIDIA_B200,dtype=fp8_w8a8,block_shape=[128,128].json" in vllm
    moved = sglang["configs/triton_3_5_0/E=8,N=7168,device_name=NVIDIA_H200_NVL.json"]
    assert json.loads(moved) == {"1": entry(16)}


def test_a_measured_winner_replaces_its_entry_under_the_name_that_vllm_looks_for(tmp_path):
    command("import", written(tmp_path, {H200: TABLE}) / H200)
    problem = Problem("fused_moe", Target("NVIDIA H200 NVL"), {"E": 8, "N": 7168, "M": 1, "H": 64})
    with Store(default_store()) as store:
        store.add_winner(StoredWinner(problem, entry(256), 1e-5, (1e-5, 1e-5), {}, None))
    command("export", "--format", "vllm", "--out", out := tmp_path / "out")
    assert json.loads((out / H200).read_text()) == TABLE | {"1": entry(256)}


@pytest.mark.parametrize(
    ("name", "table", "said", "is_skipped"),
    [
        ("E=8,N=64,device_name=.json", TABLE, "gives no device; give --target", True),
        ("E=8,N=64,device_name=X,backend=flydsl.json", TABLE, "for flydsl", True),
        ("N=8,K=64,device_name=X,dtype=bf16_fp32.json", TABLE, "not scaled by blocks", True),
        ("E=8,N=64,device_name=X.json", {"1": {"fc1": {}, "fc2": {}}}, "fc1 and fc2", True),
        ("E=8,N=big,device_name=X.json", TABLE, "N in its name is 'big'", False),
        ("E=8,N=64,device_name=X.json", {"1": entry(1.5)}, "'1': its BLOCK_SIZE_M is 1.5", False),
        ("E=8,N=64,device_name=X.json", {"1": None}, "it is null", False),
        ("E=8,N=64,device_name=X.json", TABLE | {"many": entry(1)}, "count of tokens", False),
    ],
)
def test_a_refusal_gives_its_reason(name, table, said, is_skipped, tmp_path):
    folder = written(tmp_path / "in", {name: table, H200: TABLE})
    assert said in command("import", folder / name)[0]
    status, printed = command("import", folder)
    assert said in (printed if is_skipped else status)
    assert len(stored_runs()) == 3 if is_skipped else not default_store().exists()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("E%3D8%2CN%3D7168%2Cdevice_name%3DNVIDIA_H200 (1).json", []),
        ("table.json", ["--shape", "E=8,N=7168", "--target", "H200"]),
    ],
)
def test_a_table_under_another_name(name, options, tmp_path):
    assert command("import", written(tmp_path, {name: TABLE}) / name, *options)[0] == 0
    command("export", "--format", "vllm", "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out" / H200).read_text()) == TABLE


def test_no_name_leads_out_of_the_folder(tmp_path):
    file = written(tmp_path, {H200: TABLE}) / H200
    command("import", file, "--target", "../../x")
    command("export", "--format", "vllm", "--out", tmp_path / "out")
    assert list(texts_in(tmp_path / "out")) == ["E=8,N=7168,device_name=.._.._x.json"]
    command("import", file, "--shape", "dtype=../y")
    assert "file's name" in command("export", "--format", "vllm", "--out", tmp_path / "out")[0]


def test_an_export_with_nothing_to_write_says_so(tmp_path):
    assert "needs --out" in command("export", "--format", "vllm")[0]
    assert "has no winner" in command("export", "--format", "sglang", "--out", tmp_path)[0]


ENGINE = """
import a_module_that_needs_a_gpu

@triton.jit
def fused_moe_kernel(
    a_ptr, b_ptr, c_ptr, b_bias_ptr, sorted_token_ids_ptr, expert_ids_ptr, N, K, num_valid_tokens,
    stride_be, BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr, top_k: tl.constexpr,
):
    tile, across = tl.program_id(0) // (N // BLOCK_SIZE_N), tl.program_id(0) % (N // BLOCK_SIZE_N)
    rows = tl.load(sorted_token_ids_ptr + tile * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M))[:, None]
    columns, steps = across * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N), tl.arange(0, BLOCK_SIZE_K)
    b_ptr += tl.load(expert_ids_ptr + tile) * stride_be + columns * K + steps[:, None]
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for at in range(0, K, BLOCK_SIZE_K):
        left = tl.load(a_ptr + rows // top_k * K + at + steps, rows < num_valid_tokens)
        total += tl.dot(left, tl.load(b_ptr + at))
    tl.store(c_ptr + rows * N + columns, total, rows < num_valid_tokens)
"""


@pytest.mark.slow
def test_the_example_makes_a_table_from_an_engines_files(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    (folder := tmp_path / "vllm/model_executor/layers/fused_moe").mkdir(parents=True)
    (tmp_path / "vllm/__init__.py").write_text("raise ImportError")
    (folder / "fused_moe.py").write_text(ENGINE)
    sizes = {"hidden_size": 1024, "intermediate_size": 1024}
    about = sizes | {"num_local_experts": 8, "num_experts_per_tok": 2}
    (tmp_path / "config.json").write_text(json.dumps(about))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    words = ["config.json", "--target", "H100", "--tp", "2", "--tokens", "1", "4096"]
    subprocess.run(
        [sys.executable, ROOT / "examples/experts_table.py", *words], cwd=tmp_path, check=True
    )
    table = json.loads(
        (tmp_path / "tables/E=8,N=512,device_name=NVIDIA_H100_80GB_HBM3.json").read_text()
    )
    assert table["1"].keys() == entry(1).keys()
    assert table["1"]["BLOCK_SIZE_M"] < table["4096"]["BLOCK_SIZE_M"]
