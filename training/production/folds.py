"""The corpus, and the models that are fitted to it with a part held out. Both are kept in a folder.

So `models/rebuild` and the benchmarks share them, and go on where they were stopped.
"""

import functools
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from costmodel.core.paths import write_whole
from costmodel.model import files
from costmodel.model.dataset import Dataset
from costmodel.model.model import Model
from costmodel.store import Problem
from costmodel.targets import Target, chip_of, machine_of
from costmodel.training.evaluation.splits import folds

GENERATIONS: dict[str, Callable[[Any], bool]] = {
    "Ada": lambda machine: machine.generation == 8.9,
    "Blackwell": lambda machine: machine.generation >= 10,
    "MI300": lambda machine: machine.architecture == "gfx942",
}


@functools.cache
def is_on(target: Target, gpus: str) -> bool:
    """A generation, or a GPU with all that have its chip, as the H200 has the H100's."""
    if gpus in GENERATIONS:
        return GENERATIONS[gpus](machine_of(target))
    own, named = machine_of(target), machine_of(Target(gpus))
    is_alike = (own.architecture, own.cores) == (named.architecture, named.cores)
    return is_alike or chip_of(target) == chip_of(Target(gpus))


class Work:
    """A folder of parts. Delete a part, and those that depend on it, to have them made again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def kept(self, name: str, make: Callable[[], Any]) -> Any:
        if not (path := self.folder / f"{name}.pickle").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, pickle.dumps(make()))
        with path.open("rb") as file:
            return pickle.load(file)

    @functools.cached_property
    def corpus(self) -> Dataset:
        def absent() -> None:
            raise SystemExit(f"error: {self.folder} has no corpus; `models/rebuild` makes it")

        return self.kept("corpus", absent)

    def split(self, family: str = "", gpus: str = "") -> Callable[[Problem], bool]:
        """Which problems a fold does not see. With neither, those of a fifth of the shapes."""
        if family or gpus:
            data = self.corpus
            return lambda p: data.family_of(p) == family or bool(gpus and is_on(p.target, gpus))
        return lambda problem: problem.key in self._held_shapes

    def model(self, family: str = "", gpus: str = "") -> Path:
        """The file of a model that is fitted as the shipped one is, to what `split` leaves."""
        name = " ".join(filter(None, (family, gpus))) or "shapes"
        if not (path := self.folder / "folds" / f"{name}.zip").exists():
            is_held = self.split(family, gpus)
            known = self.corpus.where(lambda problem: not is_held(problem))
            files.save(Model().fit(known, kernels={}), path)
        return path

    @functools.cached_property
    def _held_shapes(self) -> set[str]:
        [fold] = folds(self.corpus, "shape")
        return {problem.key for problem in fold.tested.problems}
