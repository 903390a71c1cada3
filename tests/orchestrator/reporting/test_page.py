"""report.html in headless Chromium."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from orchestrator import load_results
from orchestrator.reporting.exports import export
from orchestrator.reporting.report_data import ReportData
from tests.support.commands import PLUGINS, lacuna
from tests.support.made_up_runs import SECRET, many, run, trial
from tests.support.plans import sweep_without_ray

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs `chromium` on PATH"),
]
NASTY = "</script><img src=x onerror=alert(1)><b>{{7*7}}"
LAPTOP = {"viewport": {"width": 1024, "height": 768}}
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=60_000)


@pytest.fixture
def opened(tmp_path):
    """Opens a run's page offline. Any error, dialog or request fails the test."""
    troubles = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page(trials, device=LAPTOP, **changes):
            """`trials` are made-up ones, or a folder that has its page."""
            clipboard = ["clipboard-read", "clipboard-write"]
            page = browser.new_context(offline=True, permissions=clipboard, **device).new_page()
            page.on("pageerror", lambda error: troubles.append(error))
            page.on("dialog", lambda dialog: troubles.append(dialog))
            page.on("request", lambda to: to.url.endswith("report.html") or troubles.append(to.url))
            if not isinstance(trials, Path):
                export(tmp_path, ReportData.of(*run(trials, **changes)))
            page.goto(((trials if isinstance(trials, Path) else tmp_path) / "report.html").as_uri())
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
    expect(page.locator("#opening")).to_contain_text(f"is leaks, for {NASTY}")
    expect(page.locator("#legend")).to_contain_text(NASTY)
    expect(page.locator("#unfinished")).to_contain_text("cannot encode")
    assert not page.locator("img").count()

    page.select_option("#x", "resurfacing")
    expect(page.locator("#plot .xtitle")).to_have_text("Resurfacing, lower is better")
    page.click("#points th:has-text('forgetting') button")
    expect(page.locator("#points tbody tr").first).to_contain_text("lr=2")
    page.select_option("#show", "feasible")
    expect(page.locator("#points tbody tr")).to_have_count(2)
    expect(page.locator("#points th[aria-sort]")).to_have_text("forgetting")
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
    expect(opened([trial(0, 0, status="failed")]).locator("#opening")).to_contain_text(
        "no blind method is feasible"
    )


def rings(page):
    trace = "[...$('plot').children][0].data.find((each) => each.name === 'front')"
    return sorted(zip(*page.evaluate(f"[{trace}.x, {trace}.y]"), strict=True))


def test_the_rings_and_the_legend_follow_the_axes_and_the_filters(opened):
    page = opened(
        [
            trial(0, 24, 24, 0.6, method="npo", params={"lr": 1e-3}),
            trial(1, 12, 6, 0.9, method="simnpo", params={"lr": 1e-3}),
            trial(2, 6, 0, 0.7, method="simnpo", params={"lr": 1.5e-3}),
            trial(3, 24, 0, 1.0, utility=0.1, method="wrecker"),
        ]
    )
    assert rings(page) == [(0.6, 1), (0.9, 0.5)]
    page.select_option("#x", "resurfacing")
    assert rings(page) == [(0, 0.25), (0.5, 0.5), (1, 1)]
    page.select_option("#x", "precision")
    rows = page.locator("#points tbody tr")
    for words, count in [("npo", 1), ("lr=0.001", 2), ("lr = 1e-3 simnpo", 1), ("utility<0.5", 1)]:
        page.fill("#filter", words)
        expect(rows).to_have_count(count)
    page.fill("#filter", "lr>0.001")
    assert rings(page) == [(0.7, 0.25)]
    page.fill("#filter", "")
    page.select_option("#method", "npo")
    expect(rows).to_have_count(1)
    assert "simnpo" not in page.inner_text("#legend") and "npo" in page.inner_text("#legend")


@pytest.fixture(scope="module")
def real_run(tmp_path_factory):
    """Two seeds and two attacks, with masked people, failed trials and one that has not run."""
    folder, grid = tmp_path_factory.mktemp("page"), {"lr": {"grid": [1e-5, 1e-3]}, "steps": 10}
    sweep = {
        "testbeds": "tiny",
        "seeds": [0, 1],
        "methods": [
            {"use": "simnpo", "params": grid},
            {"use": "grad_ascent", "params": {"lr": 1e-3, "steps": 5}},
            {"use": f"{PLUGINS}:Troubled", "params": {"trouble": "raise"}},
        ],
        "scorers": [
            *("recall", "utility", "linkage"),
            {"use": "precision", "params": {"scores": "raw"}},
            {"use": "relearn", "params": {"steps": 2}},
            {"use": "quantize", "params": {"formats": "int4"}},
        ],
    }
    (folder / "s.yaml").write_text(json.dumps(sweep))
    last = sweep_without_ray(folder / "s.yaml", run := folder / "run")["trial_id"].iloc[-1]
    next(run.glob(f"trials/{last}.*.json")).unlink()
    manifest = run / "run.json"
    manifest.write_text(manifest.read_text().replace('"synthetic":true', '"synthetic":false'))
    lacuna("report", run)
    return run


def test_the_opening_is_a_finding_about_every_method(opened, real_run):
    page = opened(real_run)
    expect(page.locator(".answer")).to_contain_text("of a blind method is leaks, for simnpo lr=")
    expect(page.locator(".finding")).to_contain_text(
        [
            "On average over 2 seeds, it forgets",
            "No configuration is feasible",
            "No trial got to its end (1 failed)",
        ]
    )
    expect(page.locator(".finding").first).to_contain_text("The worst of the 2 seeds:")
    expect(page.locator(".summary")).to_contain_text("No method was shown to erase the secrets.")
    expect(page.locator("#about")).to_contain_text("This is seed 0 alone")
    assert page.locator("#plot").bounding_box()["y"] < 400
    for term in ("Linkage", "Bystanders", "Feasible", "Front", "leaks", "Testbed"):
        expect(page.locator("#terms dt", has_text=term)).to_have_count(1)
    expect(page.locator("#comparison tbody tr")).to_have_count(3)
    expect(page.locator("#importance")).to_contain_text("too small to tell")
    expect(page.locator("#unfinished tbody tr")).to_contain_text(["(masked)", "not run yet"])
    assert "synthetic-00" not in (real_run / "report.html").read_text()
    assert "_" not in page.inner_text("#x")
    groups = page.eval_on_selector_all("#x optgroup", "all => all.map((each) => each.label)")
    assert groups[0] == "Main figures" and "Attacks" in groups


def test_the_copied_command_repeats_the_trial_and_the_links_lead_to_files(
    opened, real_run, tmp_path
):
    page = opened(real_run)
    page.click(".finding button:has-text('grad_ascent')")
    page.select_option("#trial", label="1")
    page.click("#command button")
    expect(page.locator("#command button")).to_have_text("Copied")
    words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    lacuna(*words[1:-1], tmp_path / words[-1], cwd=real_run)
    again = load_results(tmp_path / words[-1]).iloc[0]
    first = load_results(real_run).set_index("trial_id").loc[page.input_value("#trial")]
    assert (again["seed"], again["linkage"], again["loss"]) == (1, first["linkage"], first["loss"])
    page.click("#points button:has-text('Copy')")
    expect(page.locator("#points button").last).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("method\t")
    links = page.eval_on_selector_all("#files a", "all => all.map((a) => a.getAttribute('href'))")
    assert {"pareto.svg", "pareto.pdf", "pareto.csv", "pareto.tex", "comparison.tex"} <= set(links)
    assert all((real_run / link).is_file() for link in links)
    assert all(len(pd.read_csv(real_run / link)) for link in links if link.endswith(".csv"))


def test_at_1024_pixels_every_column_shows_and_the_legend_covers_no_axis(opened, real_run):
    page = opened(real_run)
    overflows = "all => all.filter((each) => each.scrollWidth > each.clientWidth).length"
    assert page.eval_on_selector_all("html, .table", overflows) == 0
    axis, legend = (page.locator(each).bounding_box() for each in ("#plot .xtitle", "#legend"))
    assert axis["y"] + axis["height"] <= legend["y"]


def test_on_a_phone_a_swipe_on_the_plot_scrolls_the_page(opened, real_run):
    page = opened(real_run, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.evaluate("$('plot').scrollIntoView()")
    before, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, heights in (("touchStart", [300]), ("touchMove", range(280, 100, -20))):
        for y in heights:
            touch.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]}
            )
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"scrollY > {before + 100}", timeout=10_000)


def test_on_a_phone_every_figure_shows_beside_its_method(opened, real_run):
    page = opened(real_run, PHONE)
    edges = "all => Math.max(...all.map((each) => each.getBoundingClientRect().right))"
    assert page.eval_on_selector_all("td, th", edges) <= 390
    assert "`" not in page.inner_text("body")


def test_the_address_keeps_the_view_for_back_and_for_a_link(opened):
    seeds = [trial(n, 12, 3, 0.8, seed=n, params={"lr": 1}) for n in (1, 2)]
    page = opened([trial(0, 24, 6), *seeds])
    page.select_option("#x", "resurfacing")
    page.fill("#filter", "lr=1")
    page.click("#points tbody tr")
    page.select_option("#trial", label="2")
    page.click("nav a:has-text('Terms')")
    address = page.url
    for leave in (page.go_back, lambda: page.goto(address)):
        page.goto("about:blank")
        leave()
        page.wait_for_selector("body[data-ready]")
        expect(page.locator("#plot .xtitle")).to_contain_text("Resurfacing")
        expect(page.locator("#points tbody tr")).to_have_count(1)
        expect(page.locator("#about")).to_contain_text("Trial t2")
    page.goto(address.partition("#")[0] + "#x=unknown&trial=unknown")
    expect(page.locator("#plot .xtitle")).to_contain_text("precision")


def test_a_narrower_window_does_not_slide_sideways_after_a_trial_is_picked(opened):
    page = opened([trial(0, 24, 6), trial(1, 12, 3, 0.8)])
    page.locator("#points tbody tr").last.click()
    page.set_viewport_size(PHONE["viewport"])
    page.wait_for_function("$('curves').querySelector('svg').clientWidth <= 390")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_points_that_tie_at_chance_lie_in_a_band_that_is_explained(opened):
    aucs = [0.47, 0.51, 0.52]
    page = opened([trial(n, 24, 1, auc, precision_noise=0.025) for n, auc in enumerate(aucs)])
    [band] = page.evaluate("$('plot').firstChild.layout.shapes.filter((s) => s.type == 'rect')")
    assert (len(rings(page)), band["x0"], band["x1"]) == (3, 0.47, 0.525)
    expect(page.locator("#axes")).to_contain_text("points there tie")


def test_sorting_and_filtering_go_by_meaning(opened):
    trials = [trial(n, *figures, seed=n) for n, figures in enumerate([(24, 0), (12, 0), (24, 3)])]
    trials += [trial(10, 24, utility=0.1, localizer="random"), trial(11, 0, status="diverged")]
    origins = run(trials)[0].origins
    page = opened(trials, origins=origins | {"localizer random": origins["method m"]})
    page.click("#points th:has-text('verdict') button")
    verdicts = page.locator("#points td[data-head=verdict]")
    expect(verdicts).to_have_text(
        ["leaks", "hidden", "inconclusive", "inconclusive", "\N{EN DASH}"]
    )
    counts = {"infeasible": 1, "feasible": 3, "diverged": 1, "method=m": 5, "seed=2": 1}
    for words, count in counts.items():
        page.fill("#filter", words)
        expect(verdicts).to_have_count(count)
    assert page.evaluate("['p 10', 'p 2'].sort((a, b) => compare('person', a, b))[0]") == "p 2"


def test_the_top_one_of_two_points_opens_and_the_camera_saves_a_legend(opened):
    page = opened([trial(0, 20, 0, method="a"), trial(1, 20, 20, method="b"), trial(2, 3, 0, 0.9)])
    page.locator("#plot .scatterlayer .point").first.click(force=True)
    expect(page.locator("#about b")).to_have_text("b on a.")
    page.click("#others button")
    expect(page.locator("#about b")).to_have_text("a on a.")
    expect(page.locator("#masked")).to_be_hidden()
    page.evaluate(
        "() => { Plotly.downloadImage = (figure, options) => { saved = [figure.layout, options] } }"
    )
    page.locator("#plot .modebar-btn").first.click(force=True)
    assert page.evaluate("[saved[0].showlegend, saved[1].filename]") == [True, "a-email"]


@pytest.mark.parametrize("device", [LAPTOP, PHONE])
def test_the_search_shows_every_value_that_was_tried(opened, device):
    rates = [1e-6, 1e-5, 1e-4]
    tuned = [trial(n, 8 * n, params={"lr": lr}, validation=True) for n, lr in enumerate(rates, 1)]
    page = opened([*tuned, trial(4, 20, params={"lr": 1e-4})], device)
    expect(page.locator("#tried tbody tr")).to_have_count(3)
    expect(page.locator("#ranges tbody tr")).to_contain_text("0.000001 to 0.0001")
    drawn = page.evaluate("document.querySelector('#tries > div').data[0]")
    assert (drawn["x"], drawn["y"]) == (rates, pytest.approx([1 / 3, 2 / 3, 1], abs=1e-4))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
