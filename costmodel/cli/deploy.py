"""`costmodel deploy`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from ..core.values import counted
from .common import KernelOption, StoreOption, open_store


def deploy(
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("winners.json"),
    store: StoreOption = None,
    kernel: KernelOption = None,
) -> None:
    """Write the winners of @autotune, and a selector for other shapes, for `winners=`."""
    from ..decorator.dispatch import deployed
    from ..model.lookup import stored_model
    from ..targets import INTERPRETER
    from ..training.selector import distil

    out = out.expanduser()
    deployed.load_to_update(out)
    selectors = []
    with open_store(store) as opened:
        choices = sorted(
            opened.choices(kernel=kernel), key=lambda c: (c.kernel, c.call, -c.created)
        )
        for name in (name for name in opened.kernels() if kernel in (None, name)):
            for target in sorted({p.target.model for p in opened.problems(name).values()}):
                model = stored_model(opened, name, {}, (), target == INTERPRETER.model)
                if model and any(p.target.model == target for p in model.history.problems):
                    selectors.append({"kernel": name, "target": target, **distil(model, target)})
    if not choices and not selectors:
        raise ValueError(
            f"the store {opened.path} has nothing to deploy for {kernel or 'any kernel'}"
        )
    deployed.update(out, winners=list(map(dataclasses.asdict, choices)), selectors=selectors)
    print(
        f"wrote {out}: {counted(len(choices), 'winner')} and {counted(len(selectors), 'selector')}"
    )
