"""The pages in a headless browser: Chromium or, with FEINT_TEST_BROWSER=firefox, Firefox."""

import os
import re
import shutil

import pytest
from made_up_runs import made_up_run, toy_audit
from playwright.sync_api import expect, sync_playwright

from feint.report import write_report

FIREFOX = os.environ.get("FEINT_TEST_BROWSER") == "firefox"
NAMES = ["firefox", "firefox-esr"] if FIREFOX else ["chromium", "chromium-browser", "google-chrome"]
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
pytestmark = pytest.mark.skipif(BROWSER is None, reason=f"needs {NAMES[0]} on PATH")

CLASSES = ["cat", "dog", "bird", "frog"]
STATUSES = ["broken", "broken", "white-box", "held", "misclassified"] * 12
FOLDER = "exports/2026-03-01/camera-north-gate/session-000123/frames"
COMMAND = f"feint audit net.onnx '{FOLDER} 2' --eps 8/255 --budget 6000 --fail-under 0.5 --out run"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        if FIREFOX:
            # As in Playwright's Chromium, Back loads a page afresh. Playwright cannot follow a cached one.
            uncached = {"browser.sessionhistory.max_total_viewers": 0}
            yield playwright.firefox.launch(executable_path=BROWSER, channel="moz-firefox", firefox_user_prefs=uncached)
        else:
            yield playwright.chromium.launch(executable_path=BROWSER, args=FLAGS)


@pytest.fixture
def page(browser):
    """A laptop's window, which fails the test on any console message, error, dialog or request beyond the page."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda sent: sent.is_navigation_request() or sent.url.startswith("data:") or faults.append(sent))
    page.set_default_timeout(15_000)
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows = {index: {"id": f"{FOLDER}/{index}/{FOLDER}.png"} for index in range(len(STATUSES))}
    sections = {"model": {"class_names": CLASSES}, "run": {"command": COMMAND}, "rows": rows}
    result = made_up_run(tmp_path_factory.mktemp("run"), STATUSES, fail_under=0.5, **sections)
    write_report([result])
    return result


@pytest.fixture
def report(page, run):
    page.goto(run.report.as_uri())
    return page


@pytest.fixture
def comparison(page, tmp_path):
    old = made_up_run(tmp_path / "old", ["held"] * 30 + ["broken"] * 4 + ["misclassified"] * 2 + ["held"] * 24)
    statuses = ["broken"] * 20 + ["misclassified"] * 3 + ["held"] * 37
    new = made_up_run(tmp_path / "new", statuses, model={"digest": "next"})
    page.goto(write_report([old, new], tmp_path / "both.html").as_uri())
    return page


def cards(page, key):
    return page.eval_on_selector_all("#cards li", "(cards, key) => cards.map((card) => card.dataset[key])", key)


def fits(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def on_screen(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


def test_the_first_screen_says_whether_to_ship(report):
    assert report.inner_text("#ship .ruling strong") == "Gate failed"
    assert report.inner_text("h1") == "A faint change fooled the model on 3 images in 4."
    assert report.locator(".figures b").all_inner_texts() == ["80.0%", "40.0%", "20.0%"]
    assert report.inner_text(".worst b") == "20.0%"
    assert "queries for each image" in report.inner_text("#thoroughness")
    assert "adversarial training" in report.inner_text("#next-steps")
    assert report.locator(".example .views img").last.bounding_box()["width"] >= 190
    assert all(on_screen(report, part) for part in (".ruling", "h1", ".example", ".figures", ".notes"))


def test_a_real_audit_leaves_a_page_whose_pictures_load(page, tmp_path):
    result = toy_audit(tmp_path)
    page.goto(result.report.as_uri())
    assert f"queries broke {len(result.broken)}" in page.inner_text(".answer")
    loaded = page.eval_on_selector_all("#cards img", "(all) => all.filter((image) => image.naturalWidth).length")
    assert loaded == 8 + 2 * len(result.broken)
    assert "Asks about each image as it is" in page.inner_text("#stages")


def test_class_rows_add_up_and_filter_the_gallery(report):
    assert "Misclassified" in report.inner_text(".classes thead")
    for row in report.locator(".classes tbody tr").all():
        images, *counts = map(int, row.locator("td").all_inner_texts()[:-2])
        assert images == sum(counts) == 15
    report.locator(".classes tr", has_text="dog").locator("td").first.click()
    assert set(cards(report, "label")) == {"1"}
    assert report.inner_text("#shown").startswith("Showing 12 of 15: class dog.")
    assert on_screen(report, "#filters")


def test_a_cell_of_the_matrix_filters_the_gallery_from_the_keyboard(report):
    cell = report.locator(".matrix a").last
    label, answer = re.findall(r"\d+", cell.get_attribute("href"))
    cell.focus()
    report.keyboard.press("Enter")
    assert list(zip(cards(report, "label"), cards(report, "answer"), strict=True)) == [(label, answer)] * int(
        cell.inner_text()
    )
    report.keyboard.press("Tab")
    expect(report.locator("[name=search]")).to_be_focused()
    report.click("#clear")
    assert report.inner_text("#shown").startswith("Showing 12 of 60.")


def test_the_gallery_sorts_searches_and_pages(report, run):
    costs = sorted(row["queries_to_break"] for row in run.broken)
    assert list(map(int, cards(report, "queries"))) == costs[:12]
    report.click("#more")
    assert cards(report, "status") == ["broken"] * 24 + ["white-box"] * 12
    report.select_option("[name=sort]", "-queries")
    assert list(map(int, cards(report, "queries"))) == costs[::-1][:12]
    report.select_option("[name=sort]", "distance")
    assert cards(report, "distance") == sorted(cards(report, "distance"), key=float)
    report.locator("[name=search]").press_sequentially("S/37/")
    assert report.locator("#cards h3").all_inner_texts() == [run.images[37]["id"]]
    report.select_option("[name=status]", "held")
    assert report.inner_text("#shown") == "No image matches: held, id contains “S/37/”."


def test_an_example_opens_large_and_switches_by_keyboard(report, run):
    first, second = (run.images[int(key)] for key in cards(report, "image")[:2])
    link, picture = report.locator("#cards a").first, report.locator("#flip img")
    original, example, change = (image.get_attribute("src") for image in link.locator("img").all())
    link.focus()
    report.keyboard.press("Enter")
    assert report.inner_text("#viewer-id") == first["id"]
    assert report.locator("#viewer .file").all_inner_texts() == [first["original"], first["file"]]
    assert picture.bounding_box()["height"] > 500
    assert picture.get_attribute("src") == example
    report.keyboard.press("Space")
    assert picture.get_attribute("src") == original
    report.click("#switch button:has-text('Change')")
    assert picture.get_attribute("src") == change
    report.keyboard.press("ArrowRight")
    assert report.inner_text("#viewer-id") == second["id"]
    report.keyboard.press("Escape")
    expect(report.locator("#viewer")).to_be_hidden()
    expect(link).to_be_focused()
    expect(report).not_to_have_url(re.compile("image="))


def test_back_restores_the_menus_and_the_cards_together(report, tmp_path):
    def is_filtered():
        expect(report.locator("#shown")).to_contain_text("Showing 6 of 6: broken, class dog.")
        assert [report.input_value(f"[name={name}]") for name in ("status", "label")] == ["broken", "1"]
        assert (set(cards(report, "status")), set(cards(report, "label"))) == ({"broken"}, {"1"})

    report.select_option("[name=status]", "broken")
    report.select_option("[name=label]", label="dog")
    report.click("nav a[href='#repeat']")
    (elsewhere := tmp_path / "elsewhere.html").write_text("<!doctype html><meta charset=utf-8>")
    report.goto(elsewhere.as_uri())
    report.evaluate("() => setTimeout(() => history.back())")
    is_filtered()
    report.click(".classes a:has-text('cat')")
    report.evaluate("() => history.back()")
    is_filtered()
    report.click(".example a")
    assert report.is_visible("#viewer")
    report.evaluate("() => history.back()")
    expect(report.locator("#viewer")).to_be_hidden()
    report.reload()
    is_filtered()


def test_a_comparison_decides_and_shows_every_image_that_differs(comparison):
    assert comparison.inner_text("h1") == "“new” is less robust than “old”."
    assert "p = 0.0023" in comparison.inner_text("#versions .ruling")
    assert comparison.locator(".differences .status").all_inner_texts() == [
        "really lower",
        "could be chance",
        "really lower",
    ]
    assert comparison.locator(".kinds td").all_inner_texts() == ["20", "3", "4", "2"]
    comparison.click("#more")
    assert len(cards(comparison, "image")) == 29
    comparison.click(".kinds a:has-text('broken → held')")
    assert comparison.locator("#cards h3").all_inner_texts() == ["30", "31", "32", "33"]
    comparison.locator("#cards a").first.click()
    assert comparison.locator("#switch span").all_inner_texts() == ["old", "new"]


def test_the_command_is_copied_whole(report):
    report.click("#repeat [data-copy]")
    expect(report.locator("#repeat [data-copy]")).to_have_text("Copied")
    report.focus("[name=search]")
    report.keyboard.press("ControlOrMeta+v")
    expect(report.locator("[name=search]")).to_have_value(COMMAND)


def test_a_chart_gives_exact_values_to_the_pointer_and_the_keyboard(report):
    chart = report.locator(".chart", has_text="against distance")
    plot, reading = chart.locator(".plot"), chart.locator(".reading b")
    assert reading.all_inner_texts() == ["8/255", "40.0% (24 of 60)", "20.0% (12 of 60)"]
    plot.focus()
    report.keyboard.press("Home")
    report.keyboard.press("ArrowRight")
    assert reading.all_inner_texts() == ["2/255", "70.0% (42 of 60)", "65.0% (39 of 60)"]
    plot.hover()
    assert reading.first.inner_text() == "4/255"


@pytest.mark.skipif(FIREFOX, reason="Playwright cannot emulate media in a stock Firefox")
def test_the_page_is_dark_on_a_dark_screen_and_never_on_paper(report):
    def paper():
        return max(map(int, re.findall(r"\d+", report.evaluate("getComputedStyle(document.body).backgroundColor"))))

    report.emulate_media(color_scheme="dark")
    assert paper() < 50
    report.emulate_media(media="print")
    assert paper() == 255


def test_print_names_the_filter_unfolds_tables_and_keeps_the_command_together(report):
    report.select_option("[name=label]", label="dog")
    assert report.locator("details table:visible").count() == 0
    report.evaluate("() => dispatchEvent(new Event('beforeprint'))")
    assert report.locator("details table:visible").count() == 2
    report.evaluate("() => dispatchEvent(new Event('afterprint'))")
    assert report.locator("details table:visible").count() == 0
    report.evaluate(
        "() => [...document.styleSheets[0].cssRules].findLast((rule) => rule.conditionText === 'print')"
        ".media.appendMedium('screen')"
    )
    assert report.is_hidden("#filters")
    assert "class dog" in report.locator("#shown:visible").inner_text()
    assert report.eval_on_selector("#repeat .command", "(box) => getComputedStyle(box).breakInside") == "avoid"


def test_everything_fits_a_320_pixel_window(report):
    report.set_viewport_size({"width": 320, "height": 640})
    assert fits(report)
    report.click(".example a")
    assert on_screen(report, "#flip") and on_screen(report, "#switch") and on_screen(report, "#close")
    assert report.eval_on_selector("#viewer", "(viewer) => viewer.scrollWidth <= viewer.clientWidth")
    report.click("#close")
    expect(report.locator("#viewer")).to_be_hidden()


def test_names_stay_text_and_fit_a_narrow_window(page, tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "'\"><img src=x onerror=alert(1)>", "W" * 300]
    name = names[0]
    hostile = {
        "rows": {index: {"id": name, "stage": name} for index, name in enumerate(names * 2)},
        "model": {"name": name, "class_names": names},
        "data": {"name": names[3]},
        "run": {"command": name},
        "attacker": {"unavailable": name, "resembles": names[3], name: name},
        "baseline": {"path": name, "outcome": "failed", "passed": False, "reason": names[2]},
        "white_box_absent": name,
        "curves": {name: [{"step": 0, "queries": 0, names[2]: 1}]},
        "surrogates": [{"name": name, "accuracy": 1, "agreement": 1}],
    }
    result = made_up_run(tmp_path / "<i>a", ["broken"] * 4 + ["held"] * 4, **hostile)
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(write_report([result]).as_uri())
    assert set(page.locator("[name=label] option").all_inner_texts()) > set(names[:3])
    assert page.inner_text("#repeat pre") == name
    page.click("#training summary >> nth=0")
    assert fits(page)
    page.click("#cards [data-image='0'] a")
    assert page.inner_text("#viewer-id") == name
    assert (page.locator("script").count(), page.locator("img[src=x], i").count()) == (1, 0)
    other = made_up_run(tmp_path / ("W" * 200), ["held"] * 4 + ["broken"] * 4, **hostile)
    page.goto(write_report([result, other], tmp_path / "both.html").as_uri())
    assert name in page.inner_text("#repeat")
    assert (page.locator("script").count(), page.locator("img[src=x], i").count()) == (1, 0)
    assert fits(page)


def test_a_notebook_opens_with_the_same_answer(page, run, tmp_path):
    (notebook := tmp_path / "notebook.html").write_text(f"<!doctype html><meta charset=utf-8>{run._repr_html_()}")
    page.goto(notebook.as_uri())
    frame = page.frame_locator("iframe")
    assert frame.locator(".ruling strong").inner_text() == "Gate failed"
    assert frame.locator("h1").inner_text() == "A faint change fooled the model on 3 images in 4."
    assert frame.locator(".cards li:visible").count() == 9
    assert frame.locator("a[href]").count() == 0
