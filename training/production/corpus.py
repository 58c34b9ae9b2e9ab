"""Everything that the shipped model for GPUs learns from, as datasets with their structure."""

import math
import random
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np

from costmodel.backends.extraction import extract_structure
from costmodel.cli.common import read_dataset
from costmodel.core.columns import Table
from costmodel.importers import Given, read_files
from costmodel.model.dataset import Dataset
from costmodel.store import Problem, Store
from costmodel.structure import Structure

from .launches import TUNABLES, Arrays, Axes, Config, N, space_of
from .winners import Tuned, from_tables, near_best

DATA = Path(__file__).parents[2] / "data"
_TABLE_PROBLEMS = 160  # of one family on one GPU
_LISTS = 5  # for a problem with many winners
_SMALL_SPACE = 130  # configs, up to which a list has them all
_OWN_FAMILIES = {"matmul_triton": "matmul", "matmul_cutile": "matmul", "attention": "attention"}
_OWN_FAMILIES |= dict.fromkeys(["softmax", "layer_norm", "transpose"], "rows")


def _structure_of(problem: Problem, configs: Iterable[Config]) -> Structure:
    factory = TUNABLES[problem.kernel].factory_for(problem.shape, Arrays())
    return extract_structure(factory, problem.target, configs, math.inf)


def list_of(tuned: Tuned, axes: Axes, number: int = 0) -> Dataset:
    """The configs that these axes span, each labelled as a winner or not."""
    problem = Problem(tuned.kernel, tuned.target, dict(tuned.shape), {"list": number})
    data = Dataset.unlabelled(problem, Table.of(configs := space_of(axes)))
    data = replace(data, is_best=tuned.has_won(configs), weight=np.ones(len(data)))
    data = replace(data, families={tuned.kernel: tuned.family})
    return data.with_structure(np.arange(len(data)), _structure_of(problem, configs))


def _drawn(tuned: Tuned, number: int) -> Dataset:
    """A winner's values, crossed with others that are drawn at random.

    Each config of such a list would have led to it as often as the winner did. So the loss on
    it has the same optimum as on the whole space, though it holds the winner's close rivals.
    """
    rng, axes = random.Random(number), dict(tuned.axes)
    for name, value in rng.choice(tuned.winners).items() if tuned.size > _SMALL_SPACE else ():
        others = [other for other in axes[name] if other != value]
        axes[name] = sorted([value, *rng.sample(others, min(len(others), 1 + (name == N)))])
    return list_of(tuned, axes, number)


def _lists(numbered: Sequence[tuple[int, Tuned]]) -> Dataset:
    return Dataset.joined([_drawn(tuned, number) for number, tuned in numbered])


def winners(recorded: Path) -> Dataset:
    problems = from_tables(_TABLE_PROBLEMS) + _LISTS * near_best(recorded / "experts")
    numbered = sorted(enumerate(problems), key=lambda pair: pair[1].kernel)
    batches = (numbered[at : at + 200] for at in range(0, len(numbered), 200))
    return Dataset.joined(joblib.Parallel(-1)(map(joblib.delayed(_lists), batches)))


def own_runs() -> Dataset:
    """The runs on GPUs in data/. Those of the production kernels get their structure here."""
    with tempfile.TemporaryDirectory() as folder:
        with Store(path := Path(folder) / "runs.sqlite", create=True) as store:
            for imported in read_files(sorted(DATA.glob("*/*.csv.gz")), Given()):
                store.add(imported.runs)
        data = read_dataset(path)
    parts = []
    for one in data.each_problem():
        if (problem := one.problems[0]).kernel in TUNABLES:
            one = one.with_structure(np.arange(len(one)), _structure_of(problem, one.records()))
        parts.append(one.take(one.described))
    return replace(Dataset.joined(parts), families={name: _family(name) for name in data.kernels})


def _family(kernel: str) -> str:
    if kernel in TUNABLES:
        return TUNABLES[kernel].family
    if "." in kernel:  # a library's, by its module
        return "linear-attention" if kernel.startswith("fla.ops") else "rows"
    return _OWN_FAMILIES.get(kernel, kernel)
