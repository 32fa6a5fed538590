import re
from pathlib import Path

import pytest

from tests.services.browser import chromium, open_page
from tests.store.pipelines import pipeline, step, warehouse
from tests.support import cli, write

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("here")]

# The worst contrast between any visible text and the colour behind it, as WCAG defines it.
WORST_CONTRAST = """() => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const light = (colour) => {
    paint.fillStyle = colour;
    paint.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(
      (one) => ((one /= 255) <= 0.04045 ? one / 12.92 : ((one + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const texts = [...document.body.querySelectorAll("*")].filter(
    (one) => one.checkVisibility() && [...one.childNodes].some((child) => child.data?.trim()));
  const ratios = texts.map((one) => light(getComputedStyle(one).color) / light(behind(one)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def report(browser):
    opened = []

    def open_report(*ref, **options):
        assert cli("report", *ref, "--out", "report.html").code == 0
        opened.append(open_page(browser, Path("report.html").absolute().as_uri(), **options))
        return opened[-1][0]

    yield open_report
    for page, errors in opened:
        page.context.close()
        assert errors == []


def shown(page):
    return page.locator(".panel:visible h3").inner_text()


def is_in_view(page):
    node, view = (page.locator(one).bounding_box() for one in (".node[aria-current]", "#viewport"))
    return all(
        view[at] <= node[at] and node[at] + node[size] <= view[at] + view[size]
        for at, size in (("x", "width"), ("y", "height"))
    )


def changed_and_broken():
    pipeline()
    write("rates.csv", "rate\n4\n")
    pipeline("night-2")
    write("raw/a.csv", "edited")
    Path("priced").unlink()


def test_the_keyboard_reaches_every_box_and_its_facts(report):
    pipeline()
    page = report("total")
    for key, expected in [
        ("Tab", "sum"),
        ("Enter", "sum"),  # the link that skips to the graph
        ("ArrowLeft", "price"),
        ("ArrowLeft", "load"),
        ("ArrowDown", "rates.csv"),
        ("ArrowUp", "load"),
        ("ArrowLeft", "raw"),
        ("ArrowLeft", "raw"),
        ("ArrowRight", "load"),
        ("Home", "sum"),
        ("Enter", "sum"),  # into its facts
        ("Tab", "sum"),
        ("Enter", "price"),  # the link to its input's producer
    ]:
        page.keyboard.press(key)
        assert shown(page) == expected, key
    assert page.evaluate("document.activeElement.title") == "price"
    assert re.search(r"batch\s+500", page.locator(".panel:visible").inner_text())
    page.reload()
    assert shown(page) == "price"


def test_clicks_lead_from_a_finding_and_a_cause_to_their_boxes(report):
    changed_and_broken()
    page = report("total")
    page.locator("#change a").click()
    assert shown(page) == "rates.csv"
    page.locator("#verdict a").first.click()
    assert shown(page) == "load"
    page.locator(".node[title=price]").click()
    assert shown(page) == "price"


def test_500_steps_stay_readable_and_any_one_can_be_found(report):
    names = warehouse(500)
    write(names[200], "edited")
    page = report("final")
    assert page.locator(".node:not(.source)").count() == 500
    assert is_in_view(page)
    assert page.locator(".node[aria-current]").bounding_box()["height"] > 40
    assert page.evaluate(
        "[...document.querySelectorAll('.node b')].every(b => b.scrollWidth <= b.clientWidth)"
    )
    assert page.evaluate("document.documentElement.scrollHeight < 1.2 * innerHeight")

    failing = set()
    for _ in range(page.locator(".node.fail").count()):
        page.keyboard.press("n")
        assert is_in_view(page)
        failing.add(shown(page))
    assert names[200] in failing
    assert len(failing) == page.locator(".node.fail").count()

    page.keyboard.press("/")
    page.keyboard.type("TABLE_7")
    page.keyboard.press("Enter")
    assert (shown(page), is_in_view(page)) == (names[7], True)

    page.locator("#overview").click(position={"x": 900, "y": 50})
    assert not is_in_view(page)
    page.keyboard.press("0")
    assert page.evaluate(
        "viewport.scrollWidth <= viewport.clientWidth && viewport.scrollHeight <= viewport.clientHeight"
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("ref", [["total"], []], ids=["report", "store"])
def test_both_themes_follow_the_system_and_the_button_and_have_contrast(report, scheme, ref):
    changed_and_broken()
    page = report(*ref, color_scheme=scheme)

    def is_dark():
        return (
            int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128
        )

    assert is_dark() == (scheme == "dark")
    assert page.evaluate(WORST_CONTRAST) >= 4.5
    page.get_by_role("button", name="Light / dark").click()
    assert is_dark() == (scheme == "light")


def test_names_and_values_stay_text_and_nothing_is_fetched(report):
    name = """</script></title><img src=x onerror="document.title='ran'">' "&amp; {{x}}"""
    source = write("<b onmouseover=x>\"'.csv", "1").name
    for value in ("<i>1</i>", "<i>2</i>"):
        write("runfacts.toml", '[parameters]\nallow = ["<b>rate"]\n')
        step(name + "\u202e", [source], "<u>out", run_id=name, parameters={"<b>rate": value, name: 1})
    page = report("dataset:<u>out")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    page.keyboard.press("/")
    page.keyboard.type("img")
    assert page.locator("#matches li").first.inner_text() == name + "\\u202e"
    assert shown(page) == name + "\\u202e"
    assert page.title().startswith("<u>out")
    assert '"<i>2</i>"' in page.locator("#change").inner_text()
    assert page.locator("img, i, u, [onerror], [onmouseover]").count() == 0
    assert page.locator("script").count() == 2
    assert requests == [page.url]
    page = report()
    assert shown(page) == "<u>out"
    assert page.locator("img, i:not(.beat), u, [onerror], [onmouseover]").count() == 0


def test_without_scripts_every_fact_is_there_and_a_phone_does_not_scroll_sideways(report):
    changed_and_broken()
    assert report("total", java_script_enabled=False).locator(".panel:visible").count() == 5
    assert report("total", width=390, height=800).evaluate("document.documentElement.scrollWidth") == 390


def test_wide_names_are_not_clipped_and_keep_what_tells_them_apart(report):
    names = [f"WAREHOUSE_MONTHLY_REVENUE_BY_WHOLESALE_MARKET_{side}" for side in ("NORTH", "SOUTH")]
    for name in (*names, "倉庫の月次売上" * 5):
        step(name, [], name)
    page = report("run:night-1")
    assert [label[-5:] for label in sorted(page.locator(".node b").all_inner_texts())[:2]] == [
        "NORTH",
        "SOUTH",
    ]
    assert page.evaluate(
        "[...document.querySelectorAll('.node b')].every(b => b.scrollWidth <= b.clientWidth)"
    )


@pytest.mark.parametrize("ref", [["total"], []], ids=["report", "store"])
def test_on_a_phone_matches_and_the_heading_of_the_facts_are_in_sight(report, ref):
    name = "Ko\N{COMBINING DIAERESIS}lner Straße"
    step(name, [], name, parameters={f"p{number}": number for number in range(60)})
    step("sum", [name], "total")
    page = report(*ref, width=390, height=800)
    for typed in ("KÖLNER", "kolner strasse"):
        page.locator("#search").fill(typed)
        assert page.locator("#matches li").first.inner_text() == name
    matches = page.locator("#matches").bounding_box()
    assert 0 <= matches["x"] <= 390 - matches["width"]
    page.keyboard.press("Enter")
    for open_facts in (lambda: page.keyboard.press("Enter"), page.locator(".node[aria-current]").click):
        open_facts()
        assert (shown(page), 0 <= page.locator(".panel:visible h3").bounding_box()["y"] < 750) == (name, True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_among_2000_datasets_a_tile_and_the_filter_find_the_one_that_is_wrong(report):
    names = warehouse(2000)
    write(names[1900], "edited")
    page = report()
    rows = page.locator("#datasets tbody tr:not([hidden])")
    assert (rows.count(), shown(page), is_in_view(page)) == (2000, names[1900], True)
    page.locator(".tile.edited").click()
    assert (rows.count(), page.inner_text("#listed")) == (1, "1 of 2,000")
    page.locator(".tile.edited").click()
    page.locator("#filter").press_sequentially("0/TABLE_1700")
    rows.click()
    assert (shown(page), is_in_view(page)) == (names[1700], True)
    assert 0 <= page.locator(".panel:visible h3").bounding_box()["y"] < 900
