"""The manual as a site, in headless Chromium."""

import runpy
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.commands import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs `chromium` on PATH"),
]
SLIDES = """[document.documentElement, ...document.querySelectorAll('article *')].some(each =>
    (each === document.documentElement || getComputedStyle(each).overflowX === 'auto')
    && each.scrollWidth > each.clientWidth)"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    words = ["--quiet", "--fail-on-warning", "--conf-dir", "docs", ".", folder]
    subprocess.run([sys.executable, "-m", "sphinx", *words], cwd=ROOT, check=True)
    return folder


@pytest.fixture(params=["files", "server"])
def address(request, site):
    """The site's address, as a reader opens it from the disk or from a web server."""
    if request.param == "files":
        yield site.as_uri()
        return
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def tab():
    """A browser's page, which fails the test if a script raises or logs an error."""
    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("pageerror", lambda error: errors.append((page.url, error.message)))
        page.on("console", lambda log: log.type == "error" and errors.append((page.url, log.text)))
        yield page
    assert errors == []


def test_the_site_has_its_navigation_formulas_and_api(site):
    assert "docs/how-to/write-a-method.html" in (site / "index.html").read_text()
    reference = site / "docs" / "reference"
    assert "<mfrac>" in (reference / "methods.html").read_text()
    assert "TrainingStep.shifted" in (reference / "python-api.html").read_text()


def test_a_search_finds_the_right_page_first_and_raises_no_error(tab, address):
    terms = runpy.run_path(str(ROOT / "docs" / "conf.py"))["SEARCH_TERMS"]
    first_pages = {term: page for page in terms for term in terms[page]}
    assert first_pages["GDPR"] == "docs/privacy"
    for query, page in (first_pages | {"shared flags": "docs/reference/commands"}).items():
        tab.goto(f"{address}/search.html?q={quote(query)}")
        expect(tab.locator(".search-summary")).to_contain_text("finished", timeout=30_000)
        results = tab.locator("#search-results li")
        assert results.locator("a").first.get_attribute("href").startswith(f"{page}.html"), query
        if address.startswith("http"):
            expect(results.locator(".context")).to_have_count(results.count(), timeout=30_000)


@pytest.mark.parametrize("width", [390, 1024, 1280])
def test_nothing_slides_sideways_and_a_laptop_shows_tables_as_tables(tab, site, width):
    tab.context.set_offline(True)
    tab.set_viewport_size({"width": width, "height": 800})

    def is_too_wide(file):
        tab.goto(file.as_uri())
        return tab.evaluate(SLIDES) or (width >= 1024 and tab.locator(".stacked").count())

    assert [str(f.relative_to(site)) for f in site.glob("**/*.html") if is_too_wide(f)] == []
