"""The same problem keeps its winner, and a search keeps to its budget and survives a full disk."""

import resource
import sqlite3
import subprocess
import time

import pytest

import costmodel as cm
from costmodel.measure.measurer import Measurer
from costmodel.space import budget, candidates_of
from costmodel.store import Store

from ..helpers import SLOW, Doubling, command, finished, stored_runs

pytestmark = pytest.mark.full_retest


def spinning(*microseconds):
    return [f"RIGHT spin({us}); volatile int unlike = {i};" for i, us in enumerate(microseconds)]


@pytest.mark.parametrize("how", [{}, {"fresh": True}, {"fresh": True, "k": 2}])
@pytest.mark.slow
def test_configs_that_tie_do_not_trade_places(how):
    bodies, problem = spinning(200, 200, 200, 200), Doubling()
    winners = {problem.tune(*bodies, seed=seed, **how).best.config["body"] for seed in range(5)}
    assert len(winners) == 1


def test_the_stored_winner_gives_way_to_a_faster_config_and_to_a_new_baseline():
    bodies, problem = spinning(400, 300, 300), Doubling()
    assert problem.tune(bodies[0]).best.config == {"body": bodies[0]}
    assert problem.tune(*bodies[:2]).best.config == {"body": bodies[1]}
    baseline = {"body": bodies[2]}
    assert problem.tune(*bodies, baseline=baseline).best.config == baseline


@pytest.mark.parametrize("turns", [1, 2])
def test_a_slow_baseline_does_not_win_a_retest_that_the_budget_cuts_short(turns, monkeypatch):
    monkeypatch.setattr("costmodel.measure.timing.timer._MOST_TURNS", turns)
    slow, fast = spinning(3000, 200)
    result = Doubling().tune(fast, baseline={"body": slow})
    assert result.best.config == {"body": fast} and "no time for a retest" in str(result.notes)


@pytest.mark.parametrize("k", [6, 10])
def test_only_a_new_config_and_the_finalists_are_timed(k, monkeypatch):
    bodies, problem = spinning(900, 800, 700, 200, 300, 400, 100), Doubling()
    problem.tune(*bodies[:6])
    timed, in_turns = set(), Measurer.time_in_turns

    def watched(self, trials):
        timed.update(trial.config["body"] for trial in trials)
        return in_turns(self, trials)

    monkeypatch.setattr(Measurer, "time_in_turns", watched)
    monkeypatch.setattr("costmodel.measure.timing.timer.Timer.was_slow", lambda *_: False)
    monkeypatch.setattr("costmodel.tuning.retest._WAIT_S", -1)
    result = problem.tune(*bodies, k=k)
    assert [trial.config["body"] for trial in result.trials if not trial.resumed] == bodies[6:]
    assert result.best.config["body"] == bodies[6] and timed <= set(bodies[3:])


@pytest.mark.parametrize("kind", ["list", "parameter", "product"])
def test_a_budget_ranks_a_sample_of_a_space_that_is_too_large_for_it(kind):
    space = {
        "list": lambda: range(10**6),
        "parameter": lambda: cm.Space(a=range(10**6)),
        "product": lambda: cm.Space(a=range(1000), b=range(1000)),
    }[kind]()
    problem = Doubling()
    result = cm.rank_then_measure(lambda _: problem({"body": "RIGHT"}), space, k=2, budget_s=10)
    assert len(result.trials) == 2 and result.space_size == 10**6
    assert "a random sample" in str(result.notes) and result.headroom == float("inf")


def test_slow_constraints_are_put_to_few_configs_and_still_hold():
    asked = []

    def is_odd(config):
        asked.append(time.sleep(1e-3))
        return config.a % 2

    found = candidates_of(cm.Space(a=range(100), b=range(200)).require(is_odd), None, None, 0, 1)
    assert len(asked) < 300 and all(found.config(i).a % 2 for i in range(found.table.rows))
    assert all(bool(found.own({"a": a, "b": 7})) == a % 2 for a in range(20))


def test_a_usual_space_is_left_whole_and_a_sample_is_the_same_each_time():
    usual = list(cm.Space({name: [1, 2, 4, 8, 16] for name in "abcde"}))
    assert budget.thinned(usual, 1, 0) == (usual, None)
    assert budget.thinned(range(10**6), 2, 0) == budget.thinned(list(range(10**6)), 2, 0)


def test_a_full_disk_in_a_build_is_no_fault_of_a_config(tmp_path, monkeypatch, empty_cache):
    compiler, full = tmp_path / "cc", tmp_path / "full"
    failing = "echo 'cannot write: No space left on device'; exit 1"
    compiler.write_text(f'#!/bin/sh\n[ $# -gt 1 -a -e {full} ] && {{ {failing}; }}\nexec cc "$@"')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    bodies, problem = spinning(100, 200, 300), Doubling()
    with pytest.raises(cm.SetupError, match="the disk is full"):
        problem.tune(*bodies, on_trial=lambda _: full.touch())
    assert {run.status for run in stored_runs()} == {"ok"}
    full.unlink()
    trials = problem.tune(*bodies).trials
    assert [trial.status for trial in trials] == ["ok"] * 3 and trials[0].resumed


def test_trials_that_found_no_room_are_stored_once_there_is(monkeypatch):
    add, done = Store.add, []

    def add_unless_full(self, *args, **options):
        with self.writing():
            if len(done) < 2:
                raise sqlite3.OperationalError("database or disk is full")
        return add(self, *args, **options)

    monkeypatch.setattr(Store, "add", add_unless_full)
    with pytest.warns(cm.CostmodelWarning, match="disk is full") as caught:
        Doubling().tune("", "RIGHT out[0] = 0;", SLOW, "RIGHT", on_trial=done.append)
    assert (len(caught), len(stored_runs())) == (1, 4)


@pytest.mark.parametrize("name", ["deploy", "report"])
def test_a_file_that_finds_no_room_leaves_the_earlier_one(name, tmp_path, monkeypatch):
    Doubling().tune("RIGHT", SLOW, reference=None)
    file = tmp_path / "out" / "file.html"
    assert command(name, "--out", file)[0] == 0
    before, write = file.read_bytes(), type(file).write_bytes

    def limited(path, content):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
        try:
            return write(path, content)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(type(file), "write_bytes", limited)
    said = command(name, "--out", file)[0]
    assert f"cannot write {file}" in said and "unchanged" in said
    assert [path.read_bytes() for path in file.parent.iterdir()] == [before]


ON_A_SMALL_DISK = """
import os, subprocess, sys, warnings, costmodel as cm
from tests.helpers import Doubling, stored_runs
os.mkdir("disk")
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", "disk"], check=True)
os.environ[sys.argv[1]] = os.path.abspath("disk")
__import__("tempfile").tempdir = None
def fill(_):
    subprocess.run("cat /dev/zero >> disk/filler", shell=True, capture_output=True)
bodies = [f"RIGHT spin({us}); /* {os.getcwd()} */" for us in range(100, 600, 100)]
with warnings.catch_warnings(record=True) as said:
    try:
        Doubling().tune(*bodies, on_trial=fill)
    except cm.SetupError as error:
        print(error)
print(*(one.message for one in said), {run.status for run in stored_runs()})
os.remove("disk/filler")
print([trial.status for trial in Doubling().tune(*bodies).trials])
"""


@pytest.mark.parametrize("folder", ["TMPDIR", "COSTMODEL_HOME"])
@pytest.mark.slow
def test_on_a_disk_that_is_really_full(folder, script):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(" ".join([*own_mounts, "mount -t tmpfs tmpfs /tmp"]), shell=True).returncode:
        pytest.skip("needs leave to mount a small disk")
    words = f"{own_mounts} + [sys.executable, '-c', *sys.argv[1:]]"
    start = f"import os, sys; os.execvp('unshare', {words})"
    printed = finished(script(start, ON_A_SMALL_DISK, folder))
    assert printed.count(" full") == 1 and printed.endswith(f"{{'ok'}}\n{['ok'] * 5}\n")
