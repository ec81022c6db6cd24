"""The pages in headless Chromium."""

import shutil

import pytest
from made_up_runs import made_up_run, toy_audit
from playwright.sync_api import sync_playwright

from feint.report import write_report

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser):
    """A narrow window, which fails the test on any console message, error, dialog or request beyond the page."""
    page, faults = browser.new_page(viewport={"width": 375, "height": 700}, offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def cards(page, key):
    return page.eval_on_selector_all("#cards li", "(cards, key) => cards.map((card) => card.dataset[key])", key)


def fits(page):
    return page.evaluate("() => document.documentElement.scrollWidth") == 375


def test_an_audit_leaves_a_styled_page_with_its_pictures(page, tmp_path):
    result = toy_audit(tmp_path)
    page.goto(result.report.as_uri())
    assert page.inner_text("h1").startswith(f"{result.summary['broken']} of 8 attacked images were broken")
    assert page.eval_on_selector_all("img", "(all) => all.filter((image) => image.naturalWidth).length") == 8
    assert page.locator(".plot").first.bounding_box()["height"] > 200
    assert fits(page)


def test_the_gallery_filters_sorts_and_pages(page, tmp_path):
    result = made_up_run(tmp_path, ["broken", "broken", "held"] * 10, model={"class_names": list("abcd")})
    page.goto(write_report([result]).as_uri())
    assert page.inner_text("#shown") == "Showing 12 of 30."
    page.click("#more")
    assert page.locator("#cards li:visible").count() == 30
    assert page.is_hidden("#more")

    page.select_option("#sort", "-queries")
    assert (
        list(map(int, cards(page, "queries"))) == sorted((row["queries"] for row in result.images), reverse=True)[:12]
    )
    page.select_option("#sort", "distance")
    page.click("#more")
    distances = cards(page, "distance")
    assert distances[:20] == sorted(distances[:20], key=float)
    assert cards(page, "status")[20:] == ["held"] * 10

    page.select_option("#status", "held")
    assert cards(page, "status") == ["held"] * 10
    page.select_option("#label", label="c")
    assert page.locator("#cards li > p:first-child > span:first-child").all_inner_texts() == ["2", "14", "26"]


def test_names_stay_text(page, tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", '"><img src=x onerror=alert(1)>', "W" * 300]
    name = names[0]
    result = made_up_run(
        tmp_path,
        ["broken"] * 4,
        rows={index: {"id": name, "stage": name} for index, name in enumerate(names)},
        model={"name": name, "class_names": names},
        data={"name": names[3]},
        run={"command": name},
        attacker={"unavailable": name, name: name},
        curves={name: [{"step": 0, "queries": 0, names[2]: 1}]},
        surrogates=[{"name": name, "accuracy": 1, "agreement": 1}],
    )
    page.goto(write_report([result]).as_uri())
    assert page.locator("#label option").all_inner_texts()[1:4] == names[:3]
    assert page.inner_text("pre") == name
    assert page.locator(".warnings code").count() == 0
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 4)
    assert fits(page)
    page.goto(write_report([result, result], tmp_path / "both.html").as_uri())
    assert name in page.inner_text("#repeat")
    assert page.locator("script, img").count() == 0
    assert fits(page)


def test_nothing_broken_comes_with_advice(page, tmp_path):
    page.goto(write_report([made_up_run(tmp_path, ["held"] * 3)]).as_uri())
    assert page.locator(".warnings code").all_inner_texts() == ["--eps", "--budget", "--pool"]
    page.emulate_media(media="print")
    assert page.is_hidden(".controls")


def test_a_notebook_shows_the_summary_and_the_gallery(page):
    page.set_content(toy_audit()._repr_html_())
    frame = page.frame_locator("iframe")
    assert "attacked images were broken" in frame.locator("h1").inner_text()
    assert frame.locator("img:visible").count() == 8
