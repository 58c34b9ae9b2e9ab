"""How tables of winners become training data. A kernel of our own stands for the packages'."""

import collections
import json

import pytest

import costmodel as cm
from costmodel.training.evaluation.stand_ins import stand_in_for

pytest.importorskip("triton")
from training.production import corpus, folds, launches, winners

SHAPE = {"M": 512, "N": 512, "K": 512, "dtype": "float16", "block": 0}


def write_table(folder, device, rows, experts=8):
    config = {"BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1, "num_warps": 4}
    entries = {n: config | {"BLOCK_SIZE_M": own, "num_stages": 3} for n, own in enumerate(rows, 1)}
    folder.mkdir(exist_ok=True)
    (folder / f"E={experts},N=1024,device_name={device}.json").write_text(json.dumps(entries))


def test_copies_untuned_tables_and_winners_outside_the_space_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(winners, "FOLDER", tmp_path)
    vllm, sglang = tmp_path / "vllm", tmp_path / "sglang"
    for folder in vllm, sglang:
        write_table(folder, "NVIDIA_H200", [16, 32, 8])
    for device in "NVIDIA_B200", "NVIDIA_L40S":  # at most one of them was measured
        write_table(vllm, device, [32, 64])
    write_table(vllm, "NVIDIA_H20", [64, 64])
    write_table(vllm, "Unheard_Of", [16, 128])
    found = winners.from_tables(10)
    assert sorted((one.target.model, one.shape["M"]) for one in found) == [("H200", 1), ("H200", 2)]
    assert len(winners.from_tables(1)) == 1


def test_a_drawn_list_holds_the_winner_and_favours_no_rival(monkeypatch):
    own = stand_in_for([*SHAPE, *(f"BLOCK_SIZE_{axis}" for axis in "MNK")]).factory_for
    tunable = launches.TUNABLES["block_scaled"]._replace(factory_for=lambda shape, _: own(shape))
    monkeypatch.setitem(launches.TUNABLES, "block_scaled", tunable)
    axes = tunable.axes_for(SHAPE, target := cm.Target("H100"))
    best = {name: values[1] for name, values in axes.items()}
    tuned, rows = winners.Tuned("block_scaled", target, SHAPE, axes, [best]), collections.Counter()
    for number in range(60):
        drawn = corpus._drawn(tuned, number)
        assert len(drawn) == len(drawn.described) == 96
        assert [drawn.configs.record(row) for row in drawn.is_best.nonzero()[0]] == [best]
        rows.update(drawn.configs.columns["BLOCK_SIZE_M"].levels)
    assert rows.pop(32) == 60 and len(rows) == 4 and min(rows.values()) > 7


@pytest.mark.parametrize(
    ("gpus", "held", "kept"),
    [
        ("H100", ["NVIDIA H200", "NVIDIA H800", "H100 PCIe"], ["NVIDIA H20", "B200"]),
        ("A100", ["NVIDIA A800-SXM4-80GB"], ["A40"]),
        ("Blackwell", ["NVIDIA GB200", "RTX 5090"], ["H100"]),
        ("MI300", ["AMD Instinct MI325X"], ["MI250X", "MI355X"]),
    ],
)
def test_a_gpu_is_held_out_under_all_of_its_names(gpus, held, kept):
    assert [name for name in held + kept if folds.is_on(cm.Target(name), gpus)] == held


def test_a_part_is_made_once(tmp_path):
    assert folds.Work(tmp_path).kept("part", lambda: 1) == 1
    assert folds.Work(tmp_path).kept("part", lambda: 2) == 1
