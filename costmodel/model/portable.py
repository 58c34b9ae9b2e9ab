"""A kernel's model as text for a winners file, and back again with no XGBoost."""

import base64
import dataclasses
import json
import lzma
from typing import Any

import numpy as np

from ..features import Recipe
from . import files
from .per_kernel import KernelModel
from .trees import Trees

_MOST_RUNS = 200_000  # that a prediction may find its neighbours among
_LARGEST_BYTES = 256 << 20  # decompressed
_DEEPEST = 64
_NODES = ("left_children", "right_children", "split_indices", "split_conditions", "default_left")


class Forest:
    """As much of an XGBoost booster as `Trees.predict` needs. `trees` are as in its JSON."""

    def __init__(self, trees: list[dict[str, list[Any]]], base: float) -> None:
        sizes = [len(tree["left_children"]) for tree in trees]
        self._base, self._roots = np.float32(base), np.cumsum([0, *sizes[:-1]])
        left, right, self._feature, value, missing = (
            np.concatenate([tree[name] for tree in trees]) for name in _NODES
        )
        # A leaf leads to itself, and has its value in the place of a threshold.
        own, start = np.arange(len(left)), np.repeat(self._roots, sizes)
        self._left, self._right = (np.where(left < 0, own, side + start) for side in (left, right))
        self._value, self._is_missing_left = value.astype(np.float32), missing.astype(bool)

    def num_boosted_rounds(self) -> int:
        return len(self._roots)

    def inplace_predict(self, matrix: np.ndarray) -> np.ndarray:
        rows, nodes = np.arange(len(matrix))[:, None], np.tile(self._roots, (len(matrix), 1))
        for _ in range(_DEEPEST):
            values = matrix[rows, self._feature[nodes]]
            is_left = np.where(
                np.isnan(values), self._is_missing_left[nodes], values < self._value[nodes]
            )
            nodes, before = np.where(is_left, self._left[nodes], self._right[nodes]), nodes
            if (nodes == before).all():
                break
        return self._base + self._value[nodes].sum(1)


def packed(model: KernelModel) -> str:
    learner = json.loads(model.trees.booster.save_raw("json"))["learner"]
    trees = learner["gradient_booster"]["model"]["trees"]
    data = {
        "recipe": dataclasses.asdict(model.recipe),
        "schema": model.trees.schema,
        "scale": model.trees.scale,
        "base": float(learner["learner_model_param"]["base_score"].strip("[]")),
        "trees": [{name: tree[name] for name in _NODES} for tree in trees],
        "runs": files.as_data(model.history.sample(_MOST_RUNS)),
    }
    return base64.b64encode(lzma.compress(json.dumps(data).encode(), preset=3)).decode()


def unpacked(kernel: str, text: str) -> KernelModel:
    try:
        content = lzma.LZMADecompressor().decompress(base64.b64decode(text), _LARGEST_BYTES)
    except lzma.LZMAError as error:
        raise ValueError(f"the model of {kernel} cannot be unpacked: {error}") from error
    data = json.loads(content)
    trees = Trees(data["schema"], Forest(data["trees"], data["base"]), data["scale"])
    return KernelModel(Recipe(**data["recipe"]), trees, files.as_history(kernel, data["runs"]))
