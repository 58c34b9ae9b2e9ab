"""The shapes that `collect` is given."""

import numpy as np
import pytest

import costmodel as cm
from costmodel.importers import shapes

from ..helpers import command, exported

TWO = [{"m": 8, "n": 16}, {"m": 32, "n": 4}]


def workload(m, n=2):
    x = np.arange(1.0, m * n + 1)

    def factory(config):
        return cm.Call(np.negative, args=(x, x), inouts=x)

    return {"factory": factory, "space": [1], "shape": {"m": m, "n": n}}


def test_a_grid():
    assert shapes.of_grid(["m=8,32 n=4:16:x4", "kind = a"]) == [
        {"m": m, "n": n, "kind": "a"} for m in (8, 32) for n in (4, 16)
    ]
    assert shapes.of_grid(["m=1:7:3,n=2"]) == [{"m": m, "n": 2} for m in (1, 4, 7)]
    assert shapes.of_grid([]) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m", "names each size once"),
        ("m=1 m=2", "names each size once"),
        ("m=0:8:x2", "does not lead"),
        ("m=8:1", "does not lead"),
        ("m=1:a", "a range is written"),
        ("m=1:99999999999 n=1:99999999999", "limit of 10,000"),
    ],
)
def test_a_bad_grid(text, cause):
    with pytest.raises(ValueError, match=cause):
        shapes.of_grid([text])


@pytest.mark.parametrize(
    "text",
    [
        "m,n\n8,16\n32,4\n",
        "\ufeffShapes, Monday\r\n\r\nM;N;\r\n8;16;\r\n;;\r\n32.0; 4;\r\n8;16;",
        "kernel\tshape.m\tshape.n\tconfig.t\nk\t8\t16\t1\nk\t8\t16\t2\nk\t32\t4\t1\n",
        '[{"m": 8, "n": "16"}, {"M": 32, "n": 4}]',
        '{"m": 8, "n": 16}\n\n{"m": 32, "n": 4}\n',
    ],
)
def test_a_file_as_people_save_it(text, tmp_path):
    (tmp_path / "shapes").write_text(text)
    assert shapes.in_file(tmp_path / "shapes", ["m", "n"]) == TWO


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2", "such as m, n"),
        ("m,n\n1", "line 2"),
        ("[1]", "an object"),
        ("m,n", "no shapes"),
        ("m,n\n-,-\n8,16", "line 3.*m has both '-' and 8"),
        ("m,n\n8,16\n8,#DIV/0!", "line 3.*n has both 16 and '#DIV/0!'"),
        ("m,n\n8,16\nNaN,4", "line 3.*m has both"),
    ],
)
def test_a_bad_file(text, cause, tmp_path):
    (tmp_path / "shapes").write_text(text)
    with pytest.raises(ValueError, match=cause):
        shapes.in_file(tmp_path / "shapes", ["m", "n"])


def test_a_column_of_remarks_is_left_out(tmp_path):
    (tmp_path / "shapes").write_text("m,n,Remarks\n8,16,small\n32,4,\n,,the end")
    with pytest.warns(cm.CostmodelWarning, match="ignored: Remarks"):
        assert shapes.in_file(tmp_path / "shapes", ["m", "n"]) == TWO


def test_collect_takes_a_grid_a_file_and_what_an_application_has_met(tmp_path):
    name = f"{__name__}:workload"
    assert "has met shapes of: no kernel" in command("collect", name, "--met")[0]

    @cm.autotune([1], mode="predict", shape=lambda x: {"m": len(x), "other": "text"})
    def served(config, x):
        return cm.Call(np.negative, args=(x, x), inouts=x)

    served(np.ones(7))
    (tmp_path / "shapes.csv").write_text("Lengths\n\nM\n5\n")
    given = "--grid", "m=1:2 n=3", "--shapes", tmp_path / "shapes.csv", "--met"
    assert command("collect", name, *given)[0] == 0
    assert sorted(row["shape.m"] + row["shape.n"] for row in exported()) == ["13", "23", "52", "72"]
