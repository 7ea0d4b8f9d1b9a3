"""The pages in a real browser, with the numbers on screen checked against `open_results`."""

import gzip
import re

import numpy as np
import pytest

from browsed import MARKUP, app_of
from manygwas import open_results
from sites import TOKEN, listening

DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")


@pytest.fixture(scope="module")
def address(browsed):
    with listening(app_of(browsed.output, prefix="/under/here")) as address:
        yield f"{address}/under/here/"


@pytest.fixture
def enter(browser, address):
    """Follows the printed link. Any error, dialog, or request elsewhere fails the test."""
    contexts, problems = [], []

    def open_page(path="", address=address, **device):
        device.setdefault("viewport", {"width": 1240, "height": 900})
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda m: m.type in ("error", "warning") and problems.append(m.text))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        own = address, "blob:", "data:"
        page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent.url))
        page.goto(f"{address}{path}{'&' if '?' in path else '?'}token={TOKEN}")
        return settled(page)

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


def settled(page, url=""):
    page.wait_for_url(re.compile(url))
    page.wait_for_selector("[aria-busy=true], .plot:not(.js-plotly-plot)", state="detached")
    return page


def shown(page, table):
    """Its cells, by the title of each column."""
    titles = page.locator(f"#{table} th").all_text_contents()
    cells = page.locator(f"#{table} td").all_text_contents()
    return {title: cells[place :: len(titles)] for place, title in enumerate(titles)}


def assert_shows(cells, tests):
    assert cells["n"] == [f"{n:,}" for n in tests["n"]]
    for title, name in (("Beta", "beta"), ("SE", "se"), ("Frequency", "eaf")):
        np.testing.assert_allclose(np.array(cells[title], float), tests[name], rtol=5e-3)
    p = [float(re.sub(" . 10", "e", cell).translate(DIGITS)) for cell in cells["p"]]
    np.testing.assert_allclose(-np.log10(p), tests["neg_log10_p"], atol=0.023)


def strongest(tests, count):
    return tests.sort_values("neg_log10_p", ascending=False, kind="stable")[:count]


def traces(page, plot):
    return page.evaluate("(id) => document.getElementById(id).data", plot)


def test_a_search_by_keyboard_leads_to_a_variant_its_region_and_a_trait(enter, browsed, results):
    page, tests = enter(), results.variant("rs50")
    assert TOKEN not in page.url
    page.keyboard.press("/")
    page.keyboard.type("rs50")
    page.wait_for_selector("#suggestions li:has-text('1:1,020,000')")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    settled(page, "variant\\?id=rs50$")
    assert_shows(shown(page, "tests"), strongest(tests, 15))
    [trace] = traces(page, "phewas0")
    np.testing.assert_allclose(trace["y"], strongest(tests, 99)["neg_log10_p"])
    rises = [symbol == "triangle-up" for symbol in trace["marker"]["symbol"]]
    assert rises == list(strongest(tests, 99)["beta"] > 0)
    page.get_by_role("button", name="Lipids").press("Enter")
    assert len(shown(settled(page), "tests")["Trait"]) == 4
    assert {MARKUP, "<i>HDL</i> y1"} < set(shown(page, "tests")["Trait"])

    page.get_by_role("link", name="1:1,020,000").press("Enter")
    settled(page, "region")
    tests = results.region("1", 770_000, 1_270_000, ["y0", "y1", MARKUP])
    assert_shows(shown(page, "tests"), strongest(tests, 8))
    track, own = traces(page, "region")[0], tests[tests["trait"] == "y0"]
    assert dict(zip(track["x"], track["y"], strict=True)) == dict(
        zip(own["pos"], own["neg_log10_p"], strict=True)
    )
    colors = dict(zip(track["x"], track["marker"]["color"], strict=True))
    expected = page.evaluate("[LEAD_COLOR, NO_LD_COLOR, ...LD_COLORS.slice(3)]")
    assert [colors[1_020_000], colors[1_060_000]] == expected[:2]
    assert colors[1_040_000] in expected[2:]
    outlined = set(np.extract(np.array(track["marker"]["line"]["width"]) > 1, track["x"]))
    members = browsed.read("fine_mapping/variants.tsv.gz").query("trait == 'y0' and set == 1")
    assert outlined == set(members["pos"]) and len(shown(page, "coloc")["H4"]) == 3
    names = page.locator("#region .annotation-text").all_text_contents()
    assert {"APOX", "<b>G2</b>", "LDL cholesterol (y0)", MARKUP} <= set(names)

    page.locator("#stacked").get_by_role("link", name="LDL cholesterol").press("Enter")
    settled(page, "trait\\?name=y0")
    best = strongest(results.trait("y0"), 1).iloc[0]
    assert f"Best variant: rs50 at 1:{best['pos']:,}" in page.inner_text("#best0")
    assert f"beta = {best['beta']:#.3g}" in page.inner_text("#best0")
    heights = [y for trace in traces(page, "manhattan0") for y in trace["y"]]
    assert max(heights) == pytest.approx(best["neg_log10_p"], rel=1e-5)
    assert max(traces(page, "qq0")[0]["y"]) == pytest.approx(best["neg_log10_p"], rel=1e-5)
    drawn = [f"{rg:.3f}" for rg in traces(page, "intervals")[0]["x"]]
    assert drawn == shown(page, "correlations")["rg"] and len(drawn) == 10
    shares = browsed.read("cross_trait/partitioned.tsv").fillna({"annotation": "NA"})
    shares = shares.query("trait == 'y0'").sort_values("coefficient_z", ascending=False)
    cells = shown(page, "partitioned")
    assert cells["Annotation"] == shares["annotation"].tolist()
    assert cells["Enrichment"] == [f"{value:.2f}" for value in shares["enrichment"]]
    with page.expect_download() as download:
        page.get_by_role("button", name="regenie").click()
    assert gzip.decompress(download.value.path().read_bytes()).startswith(b"CHROM GENPOS ID")


def test_back_and_reload_keep_a_region_and_its_tables(enter, results):
    page = enter("gene?name=apox&trait=y1")
    first = page.inner_text("#span")
    box = page.locator("#region .nsewdrag").last.bounding_box()
    page.mouse.move(box["x"] + 600, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 20, steps=2)
    page.mouse.up()
    settled(page, "at=1:8")
    page.get_by_role("button", name="Zoom out").click()
    page.fill("#add", "ldl")
    page.press("#add", "Enter")
    settled(page, "trait=y1&trait=y0")
    page.locator("#tests").get_by_role("button", name="Beta").click()
    settled(page).locator("#tests").get_by_role("button", name="Next").click()
    start, end = map(int, re.search(r"at=1:(\d+)-(\d+)", settled(page).url).groups())
    assert end - start == pytest.approx(2 * 540_000, rel=0.001)
    tests = results.region("1", start, end, ["y0", "y1"]).sort_values("beta", ascending=False)
    assert_shows(shown(settled(page, "page=2"), "tests"), tests[8:16])
    page.reload()
    assert_shows(shown(settled(page), "tests"), tests[8:16])
    page.get_by_role("button", name="LD with this").first.click()
    assert tests["id"].iloc[8] in settled(page, "lead=").inner_text("#lead-note")

    with page.expect_download() as download:
        page.locator("#region [data-title='Save as SVG']").dispatch_event("click")
    assert download.value.suggested_filename.startswith("i_HDL_i_LDL_cholesterol_at_1_")
    assert "APOX" in download.value.path().read_text()
    page.evaluate("history.go(-6)")
    assert settled(page, "at=1:740001-1280000&trait=y1$").inner_text("#span") == first
    assert page.locator("#stacked a").all_text_contents() == ["<i>HDL</i>"]


def test_strata_fit_a_phone_side_by_side(enter, browsed):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    page = enter("variant?id=rs50", **phone)
    page.get_by_label("sex=F").tap()
    settled(page, "study=results&study=sex")
    women = open_results(browsed.output / "strata/sex=F").variant("rs50")
    assert sorted(traces(page, "phewas1")[0]["y"]) == sorted(women["neg_log10_p"])
    assert "sex=F stored only its hits" in page.inner_text(".hits-only")
    assert shown(page, "tests")["Study"].count("sex=F") == len(women)
    for click in ("#totals0 a", "#stacked a", "nav a:has-text('Correlations')"):
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        before = page.url
        page.locator(click).first.tap()
        page.wait_for_url(lambda url, before=before: url != before)
        assert "study=sex" in settled(page).url
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.fill("#rows input", "ldl q<0.2")
    pairs = browsed.read("cross_trait/correlation.tsv").query("trait1 == 'y0' and q < 0.2")
    assert shown(settled(page, "filter=ldl"), "rows")["rg"] == [
        f"{rg:.3f}" for rg in pairs.sort_values("p")["rg"]
    ]


def test_folders_with_other_alleles_and_traits_show_one_direction(enter, cohorts):
    app = app_of(*(cohorts / name / "results" for name in ("ukb", "abcd", "strand")))
    with listening(app) as address:
        page = enter("variant?id=rs3", f"{address}/")
        for number in range(3):
            assert traces(page, f"phewas{number}")[0]["marker"]["symbol"][0] == "triangle-up"
        assert page.locator(".turned").count() == 2
        assert shown(page, "tests")["Effect allele"][:3] == ["A", "A (turned)", "T (turned)"]

        page.goto(f"{address}/region?at=1:1-60000&trait=y0&trait=y1")
        tracks = traces(settled(page), "region")[:6]
        assert [len(track["x"]) for track in tracks] == [50] * 5 + [0]  # one lacks y1
        for track in tracks[:3]:
            assert (track["x"][-1], track["marker"]["symbol"][-1]) == (4000, "diamond")
            assert "beta = 1." in track["text"][-1] or "beta = 2." in track["text"][-1]
            assert "r² ≈ 1" in track["text"][-1]
