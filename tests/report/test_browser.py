"""The pages in a real browser, from local files, with no host to reach."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import bayesdtr as bd
from tests.plots import examples
from tests.report.reading import report

FLAGS = [
    "--headless",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--allow-file-access-from-files",  # so that the test's page can measure the framed one
    "--use-angle=swiftshader",  # WebGL without a graphics card
    "--enable-unsafe-swiftshader",
    "--virtual-time-budget=600",
]

MEASURE = """
const found = [...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  const right = element => element.getBoundingClientRect().right;
  return {
    width: frame.clientWidth,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    cut_off: all("td, dd, li, p").filter(e => right(e) > frame.clientWidth).map(e => e.innerText),
    images: all("img").map(image => image.naturalWidth),
    dead_links: all("a").filter(link => !page.querySelector(link.hash)).length,
    text: page.body.innerText,
  };
});
answer(found);
"""

DRAG = """
const frame = document.querySelector("iframe").contentWindow;
const pause = () => new Promise(done => setTimeout(done, 80));
await pause();
const scene = frame.document.querySelector(".plotly-graph-div")._fullLayout.scene._scene;
const canvas = frame.document.querySelector(".gl-container canvas"), before = scene.getCamera().eye;
for (const [type, x] of [["mousedown", 60], ["mousemove", 65], ["mousemove", 120]]) {
  const event = {clientX: x, clientY: 110, buttons: 1, bubbles: true};
  canvas.dispatchEvent(new frame.MouseEvent(type, event));
  await pause();
}
const buttons = [...frame.document.querySelectorAll(".modebar-btn")].map(b => b.dataset.title);
answer({before, after: scene.getCamera().eye, buttons});
"""


@pytest.fixture
def browse(tmp_path):
    """Frame each (file, width) in a page, run a script there, and give what it answers."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Install chromium.")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []

    def run(frames, script):
        (page := tmp_path / "frames.html").write_text(
            "".join(
                f'<iframe src="{name}" width={width} height=700></iframe>' for name, width in frames
            )
            + "<output></output><script>"
            + "const answer = x => document.querySelector('output').append(JSON.stringify(x));"
            + f"onload = async () => {{ {script} }}</script>"
        )
        profile = f"--user-data-dir={tmp_path / 'profile'}"
        command = [program, *FLAGS, *as_root, profile, "--dump-dom", page.as_uri()]
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=180, check=True
        )
        [answer] = re.findall("<output>(.*)</output>", done.stdout)
        assert answer, done.stderr
        return json.loads(html.unescape(answer))

    return run


def test_reports_show_whole_in_wide_and_narrow_windows(browse, tmp_path):
    pages = {
        "search.html": report(examples.emulated, examples.study),
        "odd.html": report(examples.odd_gridded, examples.odd_study),
        "evaluation.html": report(examples.evaluated, examples.study),
        "calibration.html": report(examples.calibrated),
    }
    for name, page in pages.items():
        (tmp_path / name).write_text(page.source, "utf-8")
    frames = [(name, width) for name in pages for width in (1100, 360)]
    for (name, width), seen in zip(frames, browse(frames, MEASURE), strict=True):
        assert (seen["width"], seen["overflow"], seen["cut_off"]) == (width, 0, []), name
        assert len(seen["images"]) == len(pages[name].pictures) > 0
        assert all(seen["images"]), f"a picture of {name} does not decode"
        assert not seen["dead_links"]
        assert (examples.COST in seen["text"]) == (name == "odd.html")


def test_a_saved_surface_turns_with_the_mouse(browse, tmp_path):
    # Small, since every frame is drawn in software.
    figure = bd.plots.rotatable_surface(examples.gridded()).update_layout(height=200)
    figure.write_html(tmp_path / "surface.html")
    seen = browse([("surface.html", 300)], DRAG)
    assert abs(seen["after"]["x"] - seen["before"]["x"]) > 0.1
    assert seen["buttons"]
    assert not [title for title in seen["buttons"] if re.search("share|cloud", title, re.I)]
