"""Time report.html on 2,000 invented trials: python benchmarks/page.py. It needs Chromium."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import sync_playwright

from orchestrator.reporting.exports import export
from orchestrator.reporting.report_data import ReportData

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.made_up_runs import many, run

_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def timed(name: str, action: Callable[[], object]) -> None:
    started = time.monotonic()
    action()
    page.evaluate(_PAINTED)
    print(f"{name}: {time.monotonic() - started:.2f} s")


with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    file, made = Path(name, "report.html"), run(many(2000))
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_context(offline=True).new_page()
    timed("writing the report", lambda: export(Path(name), ReportData.of(*made)))
    print(f"report.html: {file.stat().st_size / 1e6:.1f} MB")
    timed("opening", lambda: (page.goto(file.as_uri()), page.wait_for_selector("body[data-ready]")))
    timed("another axis", lambda: page.select_option("#x", "utility"))
    timed("sorting", lambda: page.click("#points th:has-text('utility') button"))
    timed("filtering", lambda: page.fill("#filter", "m3"))
    timed("choosing a trial", lambda: page.click("#points tbody tr"))
