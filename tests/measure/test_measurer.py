"""The measurer alone: configs in, trials out."""

import dataclasses
import time

import pytest

from costmodel.errors import OutOfBudget
from costmodel.options import Options
from costmodel.tuning.task import Task

from ..helpers import Doubling

CONFIGS = [{"body": body} for body in ("RIGHT", "", "oops", "abort();", "RIGHT /* the same */")]


@pytest.fixture
def measurer():
    problem = Doubling()
    task = Task(problem, CONFIGS, Options(reference=2 * problem.x))
    task.validate()
    with task.measurer() as made:
        yield made


def test_each_config_becomes_a_trial_in_order(measurer):
    trials = []
    for trial in measurer.measure(CONFIGS, trials):
        trials.append(trial)
    assert [trial.config for trial in trials] == CONFIGS
    assert [t.status for t in trials] == [
        "ok",
        "wrong_result",
        "compile_error",
        "runtime_error",
        "ok",
    ]
    assert trials[0].samples == trials[-1].samples, "one binary is timed once"
    assert all("cc" in trial.details["toolchain"] for trial in trials)


def test_a_later_finding_is_a_new_trial(measurer):
    [trial] = measurer.measure(CONFIGS[:1], ())
    before, again = dataclasses.asdict(trial), measurer.time_again(trial, trial.seconds)
    assert again.samples != trial.samples and dataclasses.asdict(trial) == before
    with pytest.raises(dataclasses.FrozenInstanceError):
        trial.seconds = 0


def test_the_deadline_blames_no_config(measurer):
    measurer.stop_at(time.monotonic())
    with pytest.raises(OutOfBudget):
        list(measurer.measure(CONFIGS[:1], ()))
