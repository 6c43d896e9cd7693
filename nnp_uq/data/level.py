"""The record of a level of theory. It is compared and shown, and never run."""

from typing import Any

from nnp_uq.errors import InputError

Level = dict[str, Any]


def describe(level: Level | None) -> str:
    if level is None:
        return "not recorded"
    return ", ".join(f"{name}={value}" for name, value in sorted(level.items()))


def check_same_level(ours: Level | None, theirs: Level | None, our: str, their: str) -> None:
    if ours is not None and theirs is not None and ours != theirs:
        raise InputError(
            f"levels of theory cannot be mixed: {our} has {describe(ours)}, "
            f"but {their} has {describe(theirs)}"
        )
