from architecture import World
from manygwas.report.write import write_report


def test_the_page_of_a_run_without_a_scan(tmp_path, visit):
    world = World(tmp_path)
    loadings = {"up": 0.9, "<b>down</b>": -0.9, "=up too": 0.9, "down too": -0.9}
    files = {
        name: world.write(n, world.study(rg=rg)) for n, (name, rg) in enumerate(loadings.items())
    }
    found = world.run(sumstats=files, methods=["ldsc", "lava"])
    write_report(found.run.layout, found.run.config)
    page = visit(found.run.layout.report)
    assert page.locator("#genome").count() == 0
    assert page.locator("#h2-plot .point").count() == 4
    assert page.locator("#local .point").count() == found.local_rg["rg"].count()
    order = page.locator("#rg-map .ytick").all_text_contents()
    assert {loadings[name] for name in order[:2]} in ({0.9}, {-0.9})
    page.locator("#h2-table tbody tr", has_text="<b>down</b>").click()
    page.wait_for_function(
        "() => document.querySelector('#against .xtick').textContent === 'down too'"
    )
    assert page.text_content("#against-name") == "<b>down</b> against the other traits"
    assert "LAVA" in page.text_content("#methods")
