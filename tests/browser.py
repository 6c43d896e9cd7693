"""A report in headless Chromium, used as a reader uses it: by the mouse, and by what it shows."""

import csv
import io
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

WIDTHS = (1280, 1100, 700)
MARK = np.array([0xE6, 0x00, 0x7E]) / 255
_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--enable-unsafe-swiftshader",
]
_DOUBLE_CLICK = 450  # ms
_PATIENCE = 300_000  # ms; for a busy machine, and never waited out by a test that passes

_CHARTS_FIT = """[...document.querySelectorAll('.chart')].every(
    (chart) => Math.abs(chart.querySelector('svg').clientWidth - chart.clientWidth) <= 1)"""
_POINTS_OUTSIDE = """[...document.querySelectorAll('.chart')].flatMap((chart) => {
    const area = chart.querySelector('.nsewdrag').getBoundingClientRect();
    return [...chart.querySelectorAll('.scatterlayer .point')].filter((point) => {
        const { x, y, width, height } = point.getBoundingClientRect();
        const [across, down] = [x + width / 2, y + height / 2];
        const right = Math.min(area.right, document.documentElement.clientWidth);
        return across < area.left || across > right || down < area.top || down > area.bottom;
    }).map(() => chart.parentElement.id);
})"""


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "these tests need Chromium on the PATH"
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=_FLAGS, timeout=_PATIENCE)


@contextmanager
def opened(browser, path, frame=0):
    """Afterwards the page is held to no error, no dialog and no request."""
    tab, faults = browser.new_page(viewport={"width": WIDTHS[0], "height": 1000}), []
    own = (path.as_uri(), "data:", "blob:")
    tab.set_default_timeout(_PATIENCE)
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda call: call.url.startswith(own) or faults.append(call.url))
    try:
        tab.goto(path.as_uri())
        while not faults and not tab.frames[frame].evaluate("'player' in window"):
            tab.wait_for_timeout(100)
        assert not faults
        yield Report(tab, tab.frames[frame])
        assert not faults
    finally:
        tab.close()


class Report:
    def __init__(self, tab, page):
        self.tab, self.page = tab, page

    def text(self, selector):
        return self.page.inner_text(selector)

    def press(self, selector):
        self.page.dispatch_event(selector, "click")

    def widths(self):
        """Narrows the window in turn, and holds every point of every chart in view."""
        for width in WIDTHS:
            self.tab.set_viewport_size({"width": width, "height": 1000})
            self.page.wait_for_function(f"innerWidth == {width} && {_CHARTS_FIT}")
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width
            assert not self.page.evaluate(_POINTS_OUTSIDE)
            yield width

    def picture(self):
        """The 3D view as it is on the screen, inside its border."""
        return imread(io.BytesIO(self.page.locator("#viewer").screenshot()))[1:-1, 1:-1, :3]

    def go_to_frame(self, index):
        self.page.fill("#position", str(index))

    def place_of_atom(self, atom):
        """In pixels of the 3D view, by 3Dmol's own reckoning."""
        return self.page.evaluate(
            """(index) => {
                const { viewer, drawn } = player.scene;
                const { x, y } = viewer.modelToScreen(drawn[index]);
                const box = byId('viewer').getBoundingClientRect();
                return { x: x - box.left - scrollX, y: y - box.top - scrollY };
            }""",
            atom,
        )

    def assert_fits_with_mark_on(self, atom):
        """Nothing touches an edge, the structure is no speck, and the ring is around the atom."""
        picture = self.assert_mark_on(atom)
        rows, columns = np.nonzero(picture.min(axis=-1) < 0.9)
        height, width, _ = picture.shape
        assert rows.min() > 0 and rows.max() < height - 1
        assert columns.min() > 0 and columns.max() < width - 1
        assert max(np.ptp(rows), np.ptp(columns)) > 0.2 * min(height, width)
        return picture

    def assert_mark_on(self, atom):
        picture, place = self.picture(), self.place_of_atom(atom)
        rows, columns = np.nonzero(np.abs(picture - MARK).max(axis=-1) < 0.1)
        assert len(rows) > 50
        assert np.hypot(columns.mean() + 1 - place["x"], rows.mean() + 1 - place["y"]) < 3
        return picture

    def key(self):
        return self.page.get_attribute("#key", "aria-label")

    def command(self):
        """The words of the page's next step, after `nnp-uq`."""
        return shlex.split(self.text("#command"))[1:]

    def place_of_point(self, chart, series, index):
        area = self.page.locator(f"#{chart} .nsewdrag")
        area.scroll_into_view_if_needed()
        across, down = self.page.eval_on_selector(
            f"#{chart} .chart",
            """({ data, layout }, [name, index]) => ['x', 'y'].map((letter) => {
                const value = data.find((trace) => trace.name == name)[letter].at(index);
                const { type, range: [low, high] } = layout[letter + 'axis'];
                return ((type == 'log' ? Math.log10(value) : value) - low) / (high - low);
            })""",
            [series, index],
        )
        box = area.bounding_box()
        return box["x"] + across * box["width"], box["y"] + (1 - down) * box["height"]

    def point(self, chart, series, index):
        """Moves the mouse to a point of a series, and gives its tooltip."""
        place = self.place_of_point(chart, series, index)
        self.tab.mouse.move(0, 0)
        self.page.wait_for_selector(".hovertext", state="detached")
        self.tab.mouse.move(*place)
        return self.page.locator(f"#{chart} .hovertext").text_content()

    def click_point(self, chart, series, index):
        tooltip = self.point(chart, series, index)
        self.page.evaluate("byId('caption').textContent = ''")
        self.tab.wait_for_timeout(_DOUBLE_CLICK)  # Or it would be the second half of one.
        self.tab.mouse.down()
        self.tab.mouse.up()
        self.page.wait_for_function("byId('caption').textContent")
        return tooltip

    def save(self, place, kind):
        with self.tab.expect_download() as download:
            self.page.click(f"#{place} button:text-is('{kind}')")
        assert download.value.suggested_filename.endswith(f".{kind.lower()}")
        return Path(download.value.path()).read_bytes()

    def save_table(self, place):
        return list(csv.DictReader(io.StringIO(self.save(place, "CSV").decode("utf-8-sig"))))
