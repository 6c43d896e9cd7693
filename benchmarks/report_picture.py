"""Draw docs/report.png: the top of a run's report. Give the run's folder."""

import contextlib
import sys
import tempfile
from pathlib import Path

import nnp_uq
from tests.browser import chromium, opened

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "report.png"


def main(run):
    # From beside the run, so that the page's command names no other folder.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(run.parent):
        page = nnp_uq.report(run.name, Path(scratch) / "report.html")
        with chromium() as browser, opened(browser, page) as report:
            below = report.page.locator("#errors").bounding_box()
            clip = {"x": 0, "y": 0, "width": 1280, "height": below["y"] + below["height"] + 4}
            report.tab.screenshot(path=PICTURE, full_page=True, clip=clip)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
