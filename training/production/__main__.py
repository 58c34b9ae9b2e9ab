"""The parts of `models/rebuild` that make the model for GPUs."""

import argparse
from pathlib import Path

from costmodel.cli.common import read_dataset
from costmodel.model import files
from costmodel.model.dataset import Dataset
from costmodel.model.model import Model
from costmodel.training.evaluation.stand_ins import described_on_gpus
from costmodel.training.train import train

from . import corpus, packages
from .folds import Work


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.production", description=__doc__)
    parser.add_argument("recorded", type=Path, help="the folder that holds experts/")
    parser.add_argument("work", type=Path, help="a folder with recorded.sqlite, for the parts")
    parser.add_argument("--out", type=Path, required=True, help="the model file")
    given = parser.parse_args()
    packages.fetch()
    work = Work(given.work)

    def joined() -> Dataset:
        recorded = described_on_gpus(read_dataset(given.work / "recorded.sqlite"))
        winners = work.kept("winners", lambda: corpus.winners(given.recorded))
        return Dataset.joined([recorded, corpus.own_runs(), winners])

    files.save(train(Model(), work.kept("corpus", joined), {}, per_kernel=False), given.out)


if __name__ == "__main__":
    main()
