"""Command lines for a user to paste."""

import shlex
from pathlib import Path


def command_line(*words: object) -> str:
    """A path stays one word, and is not taken for a flag."""
    texts = [f"./{w}" if isinstance(w, Path) and str(w).startswith("-") else str(w) for w in words]
    return shlex.join(["nnp-uq", *texts])
