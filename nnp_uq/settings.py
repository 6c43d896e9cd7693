"""The base of every group of settings, and reading them from YAML."""

import difflib
import io
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator
from ruamel.yaml import YAML, MappingNode, Node, SafeRepresenter, ScalarNode, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from nnp_uq.errors import InputError
from nnp_uq.files import PathLike

# Twenty thousand in much of the world, and twenty in the rest.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.000")
# These hold another program's settings, whose types are unknown here.
_PASSED_ON = ("arguments", "options")
_YES_OR_NO = re.compile(r"yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")
_TEXT, _BOOLEAN = "tag:yaml.org,2002:str", "tag:yaml.org,2002:bool"


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _means_what_it_says(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        _check_numbers(given, taken := validate(given))
        return taken

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError("; ".join(cls._explain(each) for each in error.errors())) from None

    @classmethod
    def _explain(cls, error: Mapping[str, Any]) -> str:
        name = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            return f"unknown setting {name!r}" + (f" (did you mean {close[0]!r}?)" if close else "")
        if error["type"] == "missing":
            return f"the setting {name!r} is required"
        message = error["msg"].removeprefix("Value error, ")
        return f"setting {name!r} = {error['input']!r}: {message}" if name else message

    def to_yaml(self) -> str:
        return as_yaml(self.model_dump(mode="json"))


def _check_numbers(given: Any, taken: Any) -> None:
    """pydantic would take true for 1, and 20.000 for 20."""
    if isinstance(given, Mapping) and isinstance(taken, Mapping):
        given, taken = list(given.values()), list(taken.values())
    if isinstance(given, list | tuple) and isinstance(taken, list | tuple):
        for pair in zip(given, taken, strict=False):
            _check_numbers(*pair)
    elif isinstance(given, bool | np.bool_) and type(taken) in (int, float):
        raise ValueError("it takes a number, not true or false")
    elif isinstance(given, str) and type(taken) is int and _GROUPED.fullmatch(given):
        raise ValueError(f"{given} may mean {taken} or {taken}000: write it without the point")


def read_yaml(path: PathLike) -> dict[str, Any]:
    """As YAML 1.2, in which `NO` and `24:00:00` are text, and `1e-9` is a number."""
    reader, text = YAML(typ="safe", pure=True), ""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        if (document := reader.compose(text)) is None:
            return {}
        _settle_ambiguous(document, is_passed_on=False)
        values = reader.constructor.construct_document(document)
    except DuplicateKeyError as error:
        where = f"{path}, line {error.problem_mark.line + 1}"
        raise InputError(f"{where}: a setting is given twice: {error.problem}") from None
    except (OSError, ValueError, RecursionError, YAMLError) as error:
        hint = "\nIt has no-break spaces: replace them with plain ones" * ("\xa0" in text)
        raise InputError(f"{path} cannot be read as YAML: {error}{hint}") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold settings as 'name: value' lines")
    return values or {}


def _settle_ambiguous(node: Node, is_passed_on: bool) -> None:
    """Our own settings get such values as text, and their types decide.

    Another program would take the text "no" for true, so it gets a boolean unless that is quoted.
    """
    if isinstance(node, MappingNode):
        for key, value in node.value:
            _settle_ambiguous(value, is_passed_on or key.value in _PASSED_ON)
    elif not isinstance(node, ScalarNode):
        for item in node.value:
            _settle_ambiguous(item, is_passed_on)
    elif is_passed_on and node.style is None and _YES_OR_NO.fullmatch(node.value):
        node.tag = _BOOLEAN
    elif not is_passed_on and _GROUPED.fullmatch(node.value):
        node.tag = _TEXT


class _Representer(SafeRepresenter):
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        style = "'" if _YES_OR_NO.fullmatch(value) else style
        return super().represent_scalar(tag, value, style, anchor)


def as_yaml(values: Mapping[str, Any]) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.Representer, writer.default_flow_style, writer.width = _Representer, False, 100
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(values, text)
    return text.getvalue()
