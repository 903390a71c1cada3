"""The manual as a site, in headless Chromium."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from tests.support.commands import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs `chromium` on PATH"),
]
FIRST_RESULTS = {
    "fine-tuned model": "how-to/audit-a-checkpoint",
    "privacy": "privacy",
    "GDPR": "privacy",
    "--before": "how-to/audit-a-checkpoint",
}
HIDES = "[...document.querySelectorAll('.table-wrapper')].some(t => t.scrollWidth > t.clientWidth)"


def test_the_site_has_its_navigation_finds_its_pages_and_shows_whole_tables(tmp_path):
    words = ["--quiet", "--fail-on-warning", "--conf-dir", "docs", ".", tmp_path]
    subprocess.run([sys.executable, "-m", "sphinx", *words], cwd=ROOT, check=True)
    assert "docs/how-to/write-a-method.html" in (tmp_path / "index.html").read_text()
    reference = tmp_path / "docs" / "reference"
    assert "<mfrac>" in (reference / "methods.html").read_text()
    assert "lacuna.TrainingStep.shifted" in (reference / "python-api.html").read_text()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
        for query, right in FIRST_RESULTS.items():
            page.goto(f"{(tmp_path / 'search.html').as_uri()}?q={query}")
            first = page.locator("#search-results li a").first.get_attribute("href")
            assert f"docs/{right}.html" in first, query

        def hides_a_column(file):
            page.goto(file.as_uri())
            return page.evaluate(HIDES)

        assert [file.name for file in tmp_path.glob("**/*.html") if hides_a_column(file)] == []
