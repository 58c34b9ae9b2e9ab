import csv
import gzip
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import costmodel as cm
from costmodel.importers import documents
from costmodel.store.export import protect, unprotect

from ..helpers import RECORDED, command, exported, needs_recorded, stored_runs

PLAIN = """kernel,target,shape.m,config.tile,config.order,seconds,status
blur,A100,512,16,rows,0.0025,ok
blur,A100,512,32,columns,0.00125,ok
blur,A100,1024,64,rows,,compile_error
"""
PLAIN_RUNS = [
    ({"m": 512}, {"order": "rows", "tile": 16}, "ok", 0.0025),
    ({"m": 512}, {"order": "columns", "tile": 32}, "ok", 0.00125),
    ({"m": 1024}, {"order": "rows", "tile": 64}, "compile_error", None),
]
CACHE = {
    "device_name": "NVIDIA A100-PCIE-40GB",
    "kernel_name": "blur",
    "problem_size": [64, 32],
    "tune_params_keys": ["tile"],
    "tune_params": {"tile": [1, 2, 3, 4]},
    "objective": ["time"],
    "cache": {
        "1": {"tile": 1, "time": 2.0, "times": [9.0, 2.0]},
        "2": {"tile": 2, "__error__": "CompilationFailedConfig"},
        "3": {"tile": 3, "time": "RuntimeFailedConfig", "times": []},
        "4": {"tile": 4, "time": 1e20},
    },
}
HELION = """timestamp_s,config_index,generation,status,perf_ms,compile_time_s,config
0.10,1,0,started,,,"Config(block_sizes=[16, 32], pid_type='flat', unroll=None)"
0.90,1,0,ok,0.500000,0.70,"Config(block_sizes=[16, 32], pid_type='flat', unroll=None)"
1.90,2,0,timeout,,,"Config(block_sizes=[64, 32], pid_type='flat', unroll=True)"
"""
AUTOHEURISTIC = """{"device_capa": [8, 0], "name": "mm", "numerical_features": ["m"], \
"categorical_features": ["dtype"]}
m,dtype,choice,feedback
8,torch.float16,extern_mm,0.25
8,torch.float16,type=triton_BLOCK-M=16_numstages=3,0.5
8,torch.float16,type=triton_BLOCK-M=32_numstages=2,inf
"""
NAMED = ("--kernel", "blur", "--target", "H100")


@pytest.fixture
def load(tmp_path):
    def run(content, *options, name="runs"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return command("import", path, *options)[0]

    return run


def found():
    return [(r.problem.shape, r.config, r.status, r.seconds) for r in stored_runs()]


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


SAVED_AS = {
    "clean": PLAIN,
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 with no mark": PLAIN.encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "decimal commas": PLAIN.replace(",", ";").replace("0.0", "0,0"),
    "tabs": PLAIN.replace(",", "\t"),
    "capitals": PLAIN.replace(PLAIN.split()[0], PLAIN.split()[0].upper()).replace(",ok", ",OK"),
    "title and empty rows": "Tuesday's runs\n\n" + PLAIN.replace("ok\n", "ok\n,,,,,,\n\n"),
    "floats": PLAIN.replace("512", "512.0").replace(",16,", ',"16",'),
    "grouped digits": PLAIN.replace("1024", "1\N{NO-BREAK SPACE}024"),
    "gzip": gzip.compress(PLAIN.encode()),
    "zip": zipped(runs=PLAIN, notes="nothing here"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_runs_once(load, form):
    assert load(SAVED_AS[form]) == 0
    assert found() == PLAIN_RUNS
    assert load(PLAIN) == 0
    assert found() == PLAIN_RUNS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("name", ["€", "Größe in µs"])
def test_a_rare_letter_far_down_in_a_file(load, encoding, name):
    rows = "kernel,target,config.tile,seconds,status\n" + "mm,A100,\x1b[1m\x1b[31m,0.5,ok\n" * 2000
    rows += "\n" * 250_000
    assert load(f"{rows}{name},A100,16,0.5,ok".encode(encoding)) == 0
    assert {run.problem.kernel for run in stored_runs()} == {"mm", name}


def test_repeats_within_a_file_all_count(load):
    twice = PLAIN + PLAIN.partition("\n")[2]
    assert load(twice) == load(twice) == 0
    assert found() == PLAIN_RUNS * 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.00125", "fast", "line 3: seconds is 'fast'"),
        ("0.00125", "-1", "line 3: a run that passed needs a positive time"),
        ("0.00125", "0,00125", "line 3: it has 8 cells"),
        ("1024", '"1,024"', "line 4: shape.m is '1,024', which can be read in more than one way"),
        ("compile_error", "broken", "line 4: status is 'broken'"),
        ("config.order", "config.tile", "line 1: the header has more than one"),
        ("blur,A100,1024", "blur,,1024", "line 4: it names no target"),
    ],
)
def test_an_unclear_file_names_the_line_and_stores_nothing(load, tmp_path, old, new, cause):
    (tmp_path / "good.json").write_text(json.dumps(CACHE))
    assert cause in load(PLAIN.replace(old, new), tmp_path / "good.json")
    assert exported() == []


def test_kernel_tuner_with_all_three_ways_of_failing(load):
    assert load(json.dumps(CACHE)) == 0
    assert [run[2:] for run in found()] == [
        ("ok", 0.002),
        ("compile_error", None),
        *[("runtime_error", None)] * 2,
    ]
    assert stored_runs()[0].problem.target.cores == 108


@pytest.mark.parametrize(("ending", "runs"), [(",", 4), (',\n"5": {"tile": 5, "ti', 4), ("", 4)])
def test_an_interrupted_cache_gives_its_finished_runs(load, ending, runs):
    assert load(json.dumps(CACHE)[:-2] + ending) == 0
    assert len(found()) == runs
    assert load(json.dumps(CACHE)) == 0
    assert len(found()) == runs


def test_logs_with_no_shape_stay_apart_though_they_start_alike(load):
    def log(*times):
        entries = {str(i): {"tile": i, "time": t} for i, t in enumerate([1e20, *times])}
        return json.dumps(CACHE | {"problem_size": "callable", "cache": entries})

    assert [load(text) for text in (log(1.0), log(500.0), log(1.0, 2.0), log())] == [0] * 4
    problems = [run.problem.key for run in stored_runs()]
    assert sorted(map(problems.count, set(problems))) == [1, 2, 3]


def test_nothing_is_merged_or_dropped_in_silence(load, tmp_path):
    assert "--shape would merge m=512 and 1024" in load(PLAIN, "--shape", "m=8")
    (tmp_path / "typo.csv").write_text(PLAIN.replace("shape.m", "shape_m"))
    assert "ignored the columns shape_m" in command("import", tmp_path / "typo.csv")[1]
    assert "no kernel 'blurr'" in command("export", "--kernel", "blurr")[0]
    assert "packed store" in load(gzip.compress(b"SQLite format 3\0"))


def test_all_that_helion_writes_can_be_given_at_once(tmp_path):
    for ending, text in {"csv": HELION, "log": "started", "meta.jsonl": '{"run_id": "a'}.items():
        (tmp_path / f"run.{ending}").write_text(text)
    assert command("import", *tmp_path.glob("run.*"), *NAMED)[0] == 0 and len(found()) == 2
    assert "no results" in command("import", tmp_path / "run.log")[0]


def test_odd_values_and_long_errors_survive_an_export(load, tmp_path):
    values = ["16 128", "1'000", "1.200.300", list(range(700))]
    search = cm.Search(cm.Space(v=values), name="```k", store=tmp_path / "first.sqlite")
    for value in values:
        search.tell({"v": value}, status="compile_error", error="x" * 200_000)
    assert load(command("export", "--store", tmp_path / "first.sqlite")[1]) == 0
    runs = [(run.problem.kernel, run.config["v"], len(run.error)) for run in stored_runs()]
    assert runs == [("```k", value, 200_000) for value in values]


def test_t4_needs_names_and_trusts_invalidity(load):
    time = {"name": "time", "value": 4, "unit": ""}
    results = [
        {"configuration": {"tile": 1}, "invalidity": "correct", "measurements": [time]},
        {"configuration": {"tile": 2}, "invalidity": "correctness", "correctness": 1},
    ]
    text = json.dumps({"metadata": {"timeunit": "miliseconds"}, "results": results})
    assert "give --kernel NAME and --target NAME" in load(text)
    assert load(text, *NAMED, "--shape", "n=8") == 0
    assert found() == [
        ({"n": 8}, {"tile": 1}, "ok", 0.004),
        ({"n": 8}, {"tile": 2}, "wrong_result", None),
    ]


def test_helion(load):
    assert load(HELION, *NAMED) == 0
    assert found() == [
        ({}, {"block_sizes": [16, 32], "pid_type": "flat", "unroll": None}, "ok", 0.0005),
        ({}, {"block_sizes": [64, 32], "pid_type": "flat", "unroll": True}, "timeout", None),
    ]


def test_a_config_is_never_evaluated(load, tmp_path):
    call = f"open('{tmp_path / 'made'}', 'w')"
    assert "line 4: config is" in load(HELION.replace("True", call), *NAMED)
    assert not (tmp_path / "made").exists()


def test_autoheuristic(load):
    assert load(AUTOHEURISTIC) == 0
    shape = {"m": 8, "dtype": "torch.float16"}
    assert found() == [
        (shape, {"type": "triton", "BLOCK_M": 16, "num_stages": 3}, "ok", 0.0005),
        (shape, {"type": "triton", "BLOCK_M": 32, "num_stages": 2}, "runtime_error", None),
    ]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda text: zipped(runs=text)])
def test_the_size_limit_counts_decompressed_bytes(load, monkeypatch, pack):
    monkeypatch.setattr(documents, "LARGEST_BYTES", 1 << 20)
    assert "limit of 1 MiB" in load(pack((PLAIN + "\n" * 2**20).encode()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "no results"), ("a,b\n1,2\n", "no results"), (SAVED_AS["gzip"][:-9], "cut short")],
)
def test_other_files_are_refused(load, content, cause):
    assert cause in load(content)


def test_an_export_imports_whole_and_stays_text(load, tmp_path):
    values = ["=1+1", "-x", "", "a,b", [1, 2], True, None, -3, 0.5]
    search = cm.Search([{"v": v} for v in values], name="@sum", target=cm.Target("+x", cores=3))
    for value in values:
        search.tell({"v": value}, 0.1)
    search.tell({"v": 0.5}, status="timeout", error="=cmd\nline two")
    text = command("export")[1]
    cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
    assert [cell for cell in cells if cell.startswith(("=", "+", "@", "-"))] == ["-3"]

    copy = tmp_path / "copy.sqlite"
    assert load(text) == load(text, "--store", copy) == 0
    assert exported() == exported("--store", copy) and len(exported()) == len(values) + 1


@given(st.text("'=+-@#, \t1a"))
def test_protection_can_be_undone(text):
    assert unprotect(protect(text)) == text


@needs_recorded
def test_two_formats_of_one_recording_agree(tmp_path):
    named = ("--kernel", "convolution", "--target", "A100")
    times = []
    for file in ("kernel-tuner/*ion_milo.A100.json.gz", "formats/conv*"):
        store = tmp_path / f"{len(times)}.sqlite"
        assert command("import", min(RECORDED.glob(file)), *named, "--store", store)[0] == 0
        times.append({str(run.config): run.seconds or 0 for run in stored_runs(store)})
    assert len(times[0]) == 4362 and times[0] == pytest.approx(times[1])
