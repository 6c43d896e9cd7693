"""A user's LAMMPS input, taken a command at a time so that it can be resumed anywhere.

LAMMPS runs each command and works out each variable. Only the flow of control is followed here.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from nnp_uq.errors import InputError

POTENTIAL = "potential.lmp"
_QUOTED = r'""".*?"""|"[^"]*"|\'[^\']*\''
_BRANCH = "nnp_uq_branch"
# A restart file holds what these did, or they wrote or removed something once and for all.
_DONE_ONCE = re.compile(
    r"((write|reset|delete|create|displace|read)_\w+|replicate|change_box|velocity|set|balance"
    r"|run|rerun|minimize|print|info|group(?! \S+ (dynamic|static))|shell(?! (cd|putenv))"
    r"|python \S+ invoke|unfix|uncompute|undump)( |$)"
)
_MAKES_BOX = ("create_box", "read_data", "read_restart")
RESTART = "read_restart"
_ONLY_WATCHES = re.compile(r"ave/|store/|property/|print$|vector$|halt$|balance$|pair$")


def words_of(command: str) -> list[str]:
    return re.findall(rf"{_QUOTED}|\S+", command, re.DOTALL)


@cache
def _commands_in(file: Path) -> list[str]:
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"the script {file} cannot be read: {error.strerror}") from None
    commands, command = [], ""
    for line in text.split("\n"):
        command += line.rstrip()
        if command.endswith("&"):
            command = command[:-1]
        elif command.count('"""') % 2:
            command += "\n"
        else:
            bare = re.sub(rf"({_QUOTED})|#.*", lambda match: match[1] or "", command, flags=re.S)
            commands.append(bare.strip())
            command = ""
    return [*filter(None, commands)]


@dataclass
class Script:
    """All of it can be written as JSON."""

    home: str  # the folder that the files' names count from, so that it can move
    # Innermost last: a file and the index of its next command, or the commands of a branch.
    stack: list[Any]
    skips_jump: bool = False
    # What a new LAMMPS must be told, to be in this one's state. RESTART stands for the box.
    definitions: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, path: Path, place: dict[str, Any] | None) -> "Script":
        """At its start, or as it was written down."""
        start = {"stack": [{"file": path.name, "next": 0}]}
        return cls(**(place or start) | {"home": str(path.parent)})

    def commands(self, lmp: Any) -> Iterator[str]:
        """Those that the caller is to run, with their variables filled in."""
        while (text := self._next()) is not None:
            if not (words := words_of(command := lmp.expand(text) or "")):
                continue
            match name := words[0]:
                case "label":
                    pass
                case "jump":
                    self._jump(*map(_unquoted, words[1:3]))
                case "if":
                    self.stack.append(_branch(lmp, words))
                case "include" if Path(_unquoted(words[-1])).name != POTENTIAL:
                    self.stack.append({"file": self._name(words[-1]), "next": 0})
                case "quit" if words[1:] in ([], ["0"]):
                    self.stack.clear()
                case "pair_style" | "pair_coeff":
                    raise InputError(f"the script has a {name}: put `include {POTENTIAL}` there")
                case "compute" if words[3:4] == ["pressure"] and _is_pair_alone(words[5:]):
                    raise InputError(
                        f"`{command}` would miss the reference's stress: put `virial` for `pair`"
                    )
                case _:
                    self._note(command, words)
                    yield command
                    if name == "next":
                        self.skips_jump |= not all(lmp.has_id("variable", w) for w in words[1:])

    def acting_fixes(self) -> tuple[str, ...]:
        fixes = [words for words in map(words_of, self.definitions) if words[0] == "fix"]
        return tuple(" ".join(words) for words in fixes if not _ONLY_WATCHES.match(words[3]))

    def _name(self, word: str) -> str:
        return os.path.relpath(_unquoted(word), self.home)

    def _next(self) -> str | None:
        while self.stack:
            if isinstance(top := self.stack[-1], list):
                if top:
                    return top.pop(0)
            elif top["next"] < len(commands := _commands_in(Path(self.home, top["file"]))):
                top["next"] += 1
                return commands[top["next"] - 1]
            self.stack.pop()
        return None

    def _jump(self, file: str = "SELF", label: str | None = None) -> None:
        if self.skips_jump:
            self.skips_jump = False
            return
        place = next(each for each in reversed(self.stack) if isinstance(each, dict))
        place["file"], place["next"] = place["file"] if file == "SELF" else self._name(file), 0
        if label is not None:
            lines = [words_of(command) for command in _commands_in(Path(self.home, place["file"]))]
            if ["label", label] not in lines:
                raise InputError(f"{place['file']} has no label {label}")
            place["next"] = lines.index(["label", label])

    def _note(self, command: str, words: list[str]) -> None:
        name, kind = words[0], words[0].removeprefix("un")
        if name == "clear":
            self.definitions = [
                each
                for each in self.definitions
                if words_of(each)[0] in ("variable", "next", "log")
            ]
            return
        if kind in ("fix", "compute", "dump"):
            self._forget([kind, *words[1:2]], [f"{kind}_modify", *words[1:2]])
        elif name in ("thermo_style", "log"):
            self._forget([name], [name.replace("style", "modify")])
        if name in _MAKES_BOX and RESTART not in self.definitions:
            self.definitions.append(RESTART)
        elif not _DONE_ONCE.match(" ".join(words)):
            self.definitions.append(command)

    def _forget(self, *beginnings: list[str]) -> None:
        self.definitions = [
            each
            for each in self.definitions
            if not any(each.split()[: len(start)] == start for start in beginnings)
        ]


def _branch(lmp: Any, words: list[str]) -> list[str]:
    """The commands that an `if` comes to."""
    starts = [index for index, word in enumerate(words) if word in ("if", "elif", "else")]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=True):
        keyword, *rest = words[start:end]
        if keyword != "else":
            lmp.command(f"variable {_BRANCH} string no")
            lmp.command(f'if {rest.pop(0)} then "variable {_BRANCH} string yes"')
            if lmp.extract_variable(_BRANCH) == "no":
                continue
        return [_unquoted(word) for word in rest if word != "then"]
    return []


def _is_pair_alone(terms: list[str]) -> bool:
    """At a hand-off, part of the pressure comes from a fix."""
    return bool({"pair", "pair/hybrid"} & {*terms}) and not {"fix", "virial"} & {*terms}


def _unquoted(word: str) -> str:
    marks = 3 if word.startswith('"""') else word[0] in "\"'"
    return word[marks : len(word) - marks]
