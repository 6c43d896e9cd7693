"""The JavaScript libraries that a page carries, and their licences."""

import re
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

ASSETS = files(__package__) / "assets"
_NOTICE = re.compile(r"licen[cs]e|copyright|\(c\)", re.IGNORECASE)


def scripts() -> list[str]:
    # chemiscope's bundle is taken for the 3Dmol.js in it.
    return [_installed("chemiscope", "sphinx/static/chemiscope.min.js"), _plotly()]


def licences() -> dict[str, str]:
    plotly = _plotly()
    bundled = _installed("chemiscope", "static/chemiscope-widget.mjs.LICENSE.txt")
    head, tail = plotly[: plotly.index("*/") + 2], plotly[plotly.rindex("})();") :]
    return {
        "3Dmol.js": (ASSETS / "3Dmol.LICENSE.txt").read_text("utf-8"),
        "chemiscope": _licence_of("chemiscope"),
        "plotly.js": f"{head}\n\n{_licence_of('plotly')}",
        "The notices of what those hold": _notices(bundled + tail),
    }


def _plotly() -> str:
    return _installed("plotly", "package_data/plotly.min.js")


def _installed(package: str, name: str) -> str:
    return Path(str(distribution(package).locate_file(f"{package}/{name}"))).read_text("utf-8")


def _licence_of(package: str) -> str:
    """From the wheel's own record, where its place has changed with the tools that build one."""
    own = (f for f in distribution(package).files or () if f.parts[0].endswith(".dist-info"))
    return "\n\n".join(file.read_text("utf-8") for file in own if file.name.startswith("LICENSE"))


def _notices(text: str) -> str:
    """Most of a bundler's comments only name a source file."""
    comments = re.findall(r"/\*.*?\*/", text, re.DOTALL)
    return "\n\n".join(dict.fromkeys(each for each in comments if _NOTICE.search(each)))
