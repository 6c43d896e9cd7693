"""The versions of what users store, and the way from each to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from nnp_uq.errors import InputError

# Of models, label stores and run folders alike.
FORMAT_VERSION = 3

Content = TypeVar("Content")


@dataclass(frozen=True)
class Format(Generic[Content]):
    """One kind of content. Readers upgrade it in memory, so that no other code knows old forms."""

    migrations: dict[int, Callable[[Content], Content]]  # by the version that each leads to

    def upgraded(self, content: Content, version: Any, path: object) -> Content:
        if not isinstance(version, int) or version < 1:
            raise InputError(f"{path} is damaged: its format version is {version!r}")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, newer than this nnp-uq reads "
                f"({FORMAT_VERSION}): upgrade to open it"
            )
        for target in sorted(self.migrations):
            if target > version:
                content = self.migrations[target](content)
        return content
