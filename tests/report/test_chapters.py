from architecture import World
from manygwas.report.write import write_report
from molecular import Molecular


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


def test_the_cis_section(tmp_path, visit):
    study = Molecular(tmp_path)
    study.positions = study.positions[1:]
    units = study.cis(features=["he", "elastic_net"])
    write_report(study.last.layout, study.last.config)
    page = visit(study.last.layout.report)
    assert page.locator("#cis-genome .point").count() == 5
    assert page.locator("#cis-shares .legendtext").all_text_contents() == [
        "Haseman-Elston h²",
        "Held-out R²",
    ]
    assert page.text_content("#cis-table tbody td") == units["best_neg_log10_p"].idxmax()
    assert "1no position" in page.text_content("#cis .totals")
    assert "200 permutations" in page.text_content("#methods")
