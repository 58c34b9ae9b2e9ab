"""Trees that predict a build from its kernel's structure, for Triton and for cuTile."""

import functools
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...core.columns import distinct_rows
from ...core.paths import shipped_folder, write_whole, zipped
from ...features import Features, as_matrix
from ...features.usage import RESERVED_BYTES, RESOURCES, Resources
from ...structure import Structure
from ...targets import Machine
from ..forest import SavedBooster
from ..trees import Trees
from .correction import errors_expected
from .inputs import inputs_of

LANGUAGES = ("triton", "cutile")
HEAVY_STACK_BYTES = 1024
# Beside the resources, a prediction has the chance of each of these.
CHANCES = ("failure", "slowness", "heavy_spill")
# Errors are ratios, after these are added. Below them, a difference matters little.
OFFSETS = {"threads": 0, "shared_bytes": 1024, "registers": 0, "stack_bytes": 64}
_FORMAT, _VERSION = "costmodel compiler model", 1
_SURENESS = 2  # the log odds of a heavy spill that a correction of the stack by e adds
_DOUBT = 0.03  # in the logarithm of shared memory, for each matrix product
_LEAST_REGISTERS = 16
_LEAST_BYTES = 40  # below which a prediction is the trees' noise around none

Compiler = Mapping[str, Trees]  # for each resource and chance, and for cuTile's "blocks"


@functools.cache
def _shipped(language: str) -> Compiler:
    """Each language has a file of its own, so that a search reads only one."""
    with zipfile.ZipFile(shipped_folder() / "compilers" / f"{language}.zip") as archive:
        schemas = json.loads(archive.read("model.json"))["schemas"]
        return {n: Trees(own, SavedBooster(archive.read(f"{n}.ubj"))) for n, own in schemas.items()}


def save(compiler: Compiler, path: Path, card: Mapping[str, object]) -> None:
    index = {"format": _FORMAT, "version": _VERSION, "card": card}
    index["schemas"] = {name: trees.schema for name, trees in compiler.items()}
    members = {f"{name}.ubj": trees.booster.save_raw("ubj") for name, trees in compiler.items()}
    members = {"model.json": json.dumps(index, indent=1).encode(), **members}
    write_whole(path, zipped(members, zipfile.ZIP_DEFLATED))


@dataclass(frozen=True)
class CompilerModel:
    """It sees structure, options, hints and the architecture, and no name."""

    compiler_of: Callable[[str], Compiler] = _shipped
    # A user's builds for the same machine, and which of them are of the kernel that is predicted.
    builds: Structure | None = None
    is_own: np.ndarray | None = None

    def corrected_by(self, builds: Structure, is_own: np.ndarray) -> "CompilerModel":
        return replace(self, builds=builds, is_own=is_own)

    def predict(self, structure: Structure, machine: Machine) -> Resources:
        """Each config's resources and chances. One that was built gets those of its binary.

        They are NaN for code that was not read, and for GPUs unlike any that it has learned from.
        """
        found = {name: np.full(len(structure["blocks"]), np.nan) for name in (*RESOURCES, *CHANCES)}
        is_known = is_built(structure)
        is_learned = machine.generation >= 7 or machine.architecture.startswith("gfx9")
        for language in LANGUAGES if is_learned else ():
            if (rows := is_in(language, structure) & ~is_known).any():
                for name, values in self._corrected(
                    language, _part(structure, rows), machine
                ).items():
                    found[name][rows] = values
        true = {name: structure[name] for name in RESOURCES} | dict.fromkeys(CHANCES, 0)
        true["heavy_spill"] = structure["stack_bytes"] > HEAVY_STACK_BYTES
        return {name: np.where(is_known, true[name], values) for name, values in found.items()}

    def _corrected(self, language: str, structure: Structure, machine: Machine) -> Resources:
        logs = self._logs(language, structure, machine)
        if self.builds and self.is_own is not None and (rows := is_in(language, self.builds)).any():
            expected = self._logs(language, builds := _part(self.builds, rows), machine)
            errors = np.array([np.log(builds[n] + OFFSETS[n]) - expected[n] for n in RESOURCES]).T
            shifts = errors_expected(structure, builds, self.is_own[rows], errors)
            logs |= {name: logs[name] + shifts[:, at] for at, name in enumerate(RESOURCES)}
            logs["heavy_spill"] += _SURENESS * shifts[:, RESOURCES.index("stack_bytes")]
        found = {name: (np.exp(logs[name]) - OFFSETS[name]).clip(0) for name in RESOURCES}
        found["threads"] = machine.warp_size * _whole_warps(found["threads"], structure, machine)
        most = machine.register_bytes / 4 / found["threads"] / logs["blocks"]
        most = np.fmin(
            np.minimum(most, machine.register_bytes / 1024 - 1), structure["register_limit"]
        )
        found["registers"] = np.minimum(found["registers"], np.floor(most).clip(_LEAST_REGISTERS))
        for name in "shared_bytes", "stack_bytes":
            found[name] *= found[name] >= _LEAST_BYTES
        found |= {name: _chance(logs[name]) for name in CHANCES}
        if language == "triton":  # which takes what it needs, where cuTile takes what there is
            excess = np.log((1 + found["shared_bytes"]) / machine.shared_bytes)
            doubt = _DOUBT * structure["matrix_products"].clip(1, 3) + logs["departure"] / 2
            found["failure"] += (1 - found["failure"]) * _chance(excess / doubt)
            # On AMD, Triton 3.2 refuses 0 stages, though some other releases take them.
            is_outdated = (structure["stages"] == 0) & (not machine.generation)
            found["failure"] = np.maximum(found["failure"], 0.5 * is_outdated)
        else:
            room = machine.shared_bytes / logs["blocks"] - RESERVED_BYTES * (
                not machine.has_clusters
            )
            found["shared_bytes"] = np.minimum(found["shared_bytes"], np.floor(room))
        return found

    def _logs(self, language: str, structure: Structure, machine: Machine) -> dict[str, np.ndarray]:
        """The logarithm of each resource, and the log odds of each chance.

        Beside them, `blocks` are those for which cuTile makes room on a core, and `departure` is
        how far the trees have moved shared memory from the first guess.
        """
        compiler, blocks = self.compiler_of(language), np.ones(len(structure["blocks"]))
        if "blocks" in compiler and (structure["occupancy"] > 1).any():
            features, guesses = inputs_of(structure, machine)
            [output] = _outputs([compiler["blocks"]], features)
            blocks = (guesses["blocks"] * np.exp(output)).round()
            blocks = np.minimum(blocks, np.nan_to_num(structure["occupancy"])).clip(1)
        (features, guesses), names = inputs_of(structure, machine, blocks), (*RESOURCES, *CHANCES)
        found = {"blocks": blocks}
        for name, output in zip(
            names, _outputs(map(compiler.__getitem__, names), features), strict=True
        ):
            if name in CHANCES:
                found[name] = np.log(output.clip(1e-6) / (1 - output).clip(1e-6))
            else:
                found[name] = output + np.log(guesses[name] + OFFSETS[name])
            if name == "shared_bytes":
                found["departure"] = np.abs(output)
        return found


SHIPPED = CompilerModel()


def is_built(structure: Structure) -> np.ndarray:
    """Whether a row has a binary's resources. With several launches, they may be of another."""
    is_whole = ~np.isnan(sum(structure[name] for name in RESOURCES))
    return is_whole & (structure["registers"] > 0) & (structure["launches"] == 1)


def is_in(language: str, structure: Structure) -> np.ndarray:
    """Which rows are in this language, and have their tiles, which the oldest stored runs lack."""
    has_tiles = structure["code_operations"] > 0
    is_cutile = np.isnan(structure["stages"])  # since only Triton is told its stages
    return has_tiles & (is_cutile if language == "cutile" else structure["warps"] > 0)


def _whole_warps(threads: np.ndarray, structure: Structure, machine: Machine) -> np.ndarray:
    """Triton keeps to `num_warps` unless it specialises them, and cuTile adds them in fours."""
    warps = threads / machine.warp_size
    chosen = np.where(warps < 3, warps.round().clip(1), 4 * (warps / 4).round().clip(1, 8))
    is_given = ~np.isnan(structure["warps"]) & (structure["is_specialised"] == 0)
    return np.where(is_given, structure["warps"], np.fmax(chosen, structure["warps"]))


def _outputs(each: Iterable[Trees], features: Features) -> Iterator[np.ndarray]:
    """Many configs differ only in what no compiler sees, and are worked out once."""
    firsts, place = distinct_rows(list(features.values()))
    for trees in each:
        matrix = as_matrix(features, trees.schema, len(place), firsts)
        yield trees.booster.inplace_predict(matrix).astype(float)[place]


def _chance(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds.clip(-30)))


def _part(structure: Structure, rows: np.ndarray) -> Structure:
    return structure if rows.all() else {name: values[rows] for name, values in structure.items()}
