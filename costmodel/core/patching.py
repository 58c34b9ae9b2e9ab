"""Changes to other modules' attributes that can be undone."""

from contextlib import ExitStack
from typing import Any


def override(owner: Any, **values: Any) -> ExitStack:
    """Set attributes at once. If the result is used in a `with`, its end undoes the change."""
    undo = ExitStack()
    for name, value in values.items():
        if name in vars(owner):
            undo.callback(setattr, owner, name, vars(owner)[name])
        else:
            undo.callback(delattr, owner, name)
        setattr(owner, name, value)
    return undo
