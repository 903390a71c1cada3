"""report.html in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from orchestrator.reporting.exports import export
from orchestrator.reporting.report_data import ReportData
from tests.support.made_up_runs import SECRET, many, run, trial

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs `chromium` on PATH"),
]
NASTY = "</script><img src=x onerror=alert(1)><b>{{7*7}}"
expect.set_options(timeout=60_000)


@pytest.fixture
def opened(tmp_path):
    """Opens a run's page offline. Any error, dialog or request fails the test."""
    troubles = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog))
        page.on("request", lambda to: to.url.endswith("report.html") or troubles.append(to.url))

        def open_page(trials, **changes):
            export(tmp_path, ReportData.of(*run(trials, **changes)))
            page.goto((tmp_path / "report.html").as_uri())
            page.wait_for_selector("body[data-ready]", timeout=120_000)
            return page

        yield open_page
        browser.close()
    assert not troubles


def test_a_reader_can_go_from_the_front_to_who_came_back(opened):
    page = opened(
        [
            trial(0, 20, 15, 0.6, method=NASTY, params={"note": NASTY}),
            trial(1, 10, 2, 0.8),
            trial(2, 24, 1, utility=0.2),
            trial(3, 0, status="failed"),
        ],
        name=NASTY,
    )
    expect(page.locator("h1")).to_have_text(NASTY)
    expect(page.locator("#opening")).to_contain_text(f"{NASTY} on a: leaks. The model still gives")
    expect(page.locator("#plot .legend")).to_contain_text(NASTY)
    expect(page.locator("#unfinished")).to_contain_text("cannot encode")
    assert not page.locator("img").count()

    page.select_option("#x", "resurfacing")
    expect(page.locator("#plot .xtitle")).to_have_text("Resurfacing, lower is better")
    page.click("#points th:has-text('forgetting') button")
    expect(page.locator("#points tbody tr").first).to_contain_text("lr=2")
    page.select_option("#show", "feasible")
    expect(page.locator("#points tbody tr")).to_have_count(2)
    page.fill("#filter", "lr=1")
    expect(page.locator("#points tbody tr")).to_have_count(1)

    point = page.locator("#plot .scatterlayer .point").first
    point.hover(force=True)
    expect(page.locator("#plot .hovertext")).to_contain_text("lr=1")
    point.click(force=True)
    expect(page.locator("#about")).to_contain_text("Trial t1: done")
    expect(page.locator("#people td.back")).to_have_text([f"recovered: {SECRET}"] * 2)
    expect(page.locator("#curves .legend")).to_contain_text("forgetting")


def test_2000_trials_stay_a_page_of_rows(opened):
    page = opened(many(2000))
    expect(page.locator("#points tbody tr")).to_have_count(25)
    expect(page.locator("#points")).to_contain_text("page 1 of 80, 2000 rows")
    page.fill("#filter", "m3")
    page.click("#points button:has-text('Next')")
    expect(page.locator("#points")).to_contain_text("page 2 of 16, 400 rows")


def test_a_run_in_which_nothing_has_finished_still_opens(opened):
    expect(opened([trial(0, 0, status="failed")]).locator("#opening")).to_contain_text("no front")
