"""What a search tells its user, while it runs and afterwards."""

import io
import json
import sys

import pytest

from costmodel.tuning import progress

from ..helpers import SLOW, Doubling


def test_a_result_as_text_json_and_frame():
    result = Doubling().tune("RIGHT", "", baseline={"body": SLOW}, name="=twice")
    text, data, frame = str(result), json.loads(result.to_json()), result.to_frame()
    assert len(text.splitlines()) < 10 and "best     body=RIGHT\n" in text
    assert "2 ok, 1 wrong_result" in text and "times the baseline" in text
    assert (data["name"], data["best"]["config"]) == ("=twice", {"body": "RIGHT"})
    assert data["shape"]["x.0"] == frame["shape.x.0"][0] == 1000 == data["shape"]["n"]
    statuses = [trial.status for trial in result.trials]
    assert [trial["status"] for trial in data["trials"]] == list(frame.status) == statuses
    assert frame.seconds.min() == result.best.seconds and frame.seconds.isna().sum() == 1


@pytest.mark.parametrize(("is_terminal", "after_s"), [(True, 0), (True, 600), (False, 0)])
def test_a_long_search_shows_progress_only_on_a_terminal(is_terminal, after_s, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_AFTER_S", after_s)
    monkeypatch.setattr(progress, "_EVERY_S", 0.005)
    Doubling().tune("RIGHT", SLOW, name="two\x1b[2Jlines\n")
    if not is_terminal or after_s:
        assert stream.getvalue() == ""
    else:
        assert "two?[2Jlines?: 2 of up to 2 tried, best" in stream.getvalue()
        assert stream.getvalue().endswith("\r\x1b[K")
