"""Files and references that would give a wrong number: each gets the right one, or a stop."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from architecture import World, analyse, as_written, harmonised
from manygwas import InputError
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.sumstats import listing
from manygwas.sumstats.catalogue import Record
from manygwas.sumstats.changes import CHANGES, touching
from manygwas.sumstats.harmonise import REASONS
from manygwas.system.sealed import read_record, write_record
from studies import Study, run_stages, run_step, write_plink

HEADINGS = {"id": "rsid", "effect": "effect_allele", "other": "other_allele", "p": "p_value"}
USUAL = "chrom id effect other beta p eaf n"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"), samples=200, variants=4000)
    world.clean = world.study()
    found = world.run(sumstats={"a": write(world, "clean", world.clean)})
    world.scores = shutil.copytree(found.folder / "ld_scores", world.folder / "scores")
    world.h2, world.z = found.h2["h2"].item(), harmonised(found)["a"]["z"]
    return world


def write(world, name, study, columns=USUAL):
    table = study[columns.split()].rename(columns=HEADINGS)
    table.to_csv(path := world.folder / f"{name}.tsv", sep="\t", index=False)
    return str(path)


def alone(world, study, columns=USUAL, **entry):
    source = {"path": write(world, "a", study, columns)} | entry
    return world.harmonise(source, ld_scores=world.scores)[0]["z"]


def exchanged(study, rows=True):
    """With the alleles' names the wrong way round."""
    effect, other = study["effect"], study["other"]
    return study.assign(effect=np.where(rows, other, effect), other=np.where(rows, effect, other))


def test_mirrored_frequencies_stop_in_whole_or_in_part(world):
    clean = world.clean
    drifted = (clean["eaf"] + world.random.normal(0, 0.15, len(clean))).clip(0.02, 0.98)
    studies = {
        "whole": exchanged(clean),
        "chromosome": exchanged(clean, clean["chrom"] == "2"),
        "some": exchanged(clean, np.arange(len(clean)) % 4 == 0),
        "drifted": clean.assign(eaf=drifted),
        "shuffled": world.shuffled(clean),
    }
    files = {name: write(world, name, study) for name, study in studies.items()}
    with pytest.raises(InputError, match=r"3 things.*whole.columns.effect_allele: other_allele"):
        world.run(sumstats=files)
    swap = {"effect_allele": "other_allele", "other_allele": "effect_allele"}
    files["mended"] = {"path": files["whole"], "columns": swap}
    found = world.run(sumstats=files, skip_faulty=True)
    assert set(harmonised(found)) == {"drifted", "shuffled", "mended"}
    np.testing.assert_array_equal(harmonised(found)["mended"]["z"], world.z)


def test_without_a_references_frequencies_traits_check_each_other(world):
    files = {"odd": write(world, "odd", exchanged(world.clean))}
    files["a"] = write(world, "a", world.clean)
    settings = {"ld_scores": world.scores, "skip_faulty": True}
    with pytest.raises(InputError, match=r"mirror those of .* cannot say which is right"):
        world.run(sumstats=files, **settings)
    files["b"] = write(world, "b", world.shuffled(world.clean))
    found = world.run(sumstats=files, **settings)
    assert found.rg.index.tolist() == [("ldsc", "a", "b")]
    assert "mirror those of 'a', 'b'" in found.counts.loc["odd", "status"]


def test_unsigned_effects_stop_and_effect_alleles_that_raise_the_trait_do_not(world):
    clean, size = world.clean, world.clean["beta"].abs()
    mixed = world.shuffled(clean)
    for study, columns in [
        (clean.assign(beta=size), USUAL),
        (mixed.assign(beta=mixed["beta"].abs()), USUAL),
        (clean.assign(beta=-size), USUAL),
        (clean.assign(odds_ratio=np.exp(size)), USUAL.replace("beta", "odds_ratio")),
        (clean.assign(beta=size.where(clean["chrom"] == "1", clean["beta"])), USUAL),
    ]:
        with pytest.raises(InputError, match=r"unsigned.*sumstats.a.oriented: true"):
            alone(world, study, columns)
    lowers = clean["beta"] < 0
    raising = exchanged(clean, lowers).assign(beta=size, eaf=(clean["eaf"] - lowers).abs())
    for z in (
        alone(world, raising),
        alone(world, raising, USUAL.replace("eaf", ""), oriented=True),
    ):
        np.testing.assert_array_equal(z, world.z)


def test_rounding_is_undone_or_stops(world):
    rounded = world.clean.assign(beta=(world.clean["beta"] / 4).round(2), se=0.0025)
    np.testing.assert_array_equal(alone(world, rounded), world.z)  # by -0.0
    for study, columns, message in [
        (rounded.eval("beta = beta + 0.0"), USUAL, "rounded to nothing"),
        (rounded, USUAL.replace(" p ", " se "), "rounded to 0.01, too coarsely"),
        (world.clean.round({"p": 2}), USUAL, "p values are rounded to 0"),
    ]:
        with pytest.raises(InputError, match=message):
            alone(world, study, columns)


COUNTS = {"n_cases": 1500, "n_controls": 3000}  # whose effective N is 4,000
DANER = "SNP=id A1=effect A2=other BETA=beta P=p FRQ_A_1500=eaf FRQ_U_3000=eaf"


@pytest.mark.parametrize(
    ("columns", "entry", "expected"),
    [
        ({"n": 4500}, COUNTS, (4500, 1 / 3)),
        ({"n": 4000}, COUNTS, (4000, 0.5)),
        ({"neff": 3000}, COUNTS, (3000, 0.5)),
        ({"neff": 900}, {}, (900, 0.5)),
        ({"n": 4500, "num_cases": 1500, "num_controls": 3000}, {}, (4500, 1 / 3)),
        ({"NEFFDIV2": 2000}, COUNTS | {"columns": {"n_effective": "NEFFDIV2"}}, (4000, 0.5)),
        ({"n": 3000}, COUNTS | {"n_is": "total"}, (3000, 1 / 3)),
        ({"Neff_half": 2000}, {"format": "daner"}, (4000, 0.5)),
        ({"Neff": 1800}, {"format": "daner", "n_is": "half-effective"}, (3600, 0.5)),
        ({"Neff": 1800}, {"format": "daner", "columns": {"n_effective": "Neff"}}, (1800, 0.5)),
        ({"Neff": 1800}, {"format": "daner"}, None),
        ({"Neff_half": 4000}, {"format": "daner"}, None),
        ({"neff": 2000}, COUNTS, None),
        ({"neff": 2000, "NCAS": 1500, "NCON": 3000}, {"columns": {"n_effective": "neff"}}, None),
        ({"n": 3000}, COUNTS, None),
        ({"n": 9000}, COUNTS | {"n_is": "total"}, None),
        ({"n": 4500}, COUNTS | {"n": 2000}, None),
        ({"n_cases": 500, "n_controls": 1000}, COUNTS, None),
    ],
)
def test_n_must_fit_the_cases_and_controls(world, columns, entry, expected):
    study, names = world.clean[:400].assign(**columns), USUAL[:-2]
    if "format" in entry:
        pairs = dict(pair.split("=") for pair in DANER.split())
        study, names = study.assign(**{k: study[v] for k, v in pairs.items()}), " ".join(pairs)
    source = {"path": write(world, "a", study, " ".join([names, *columns]))} | entry
    if expected is None:
        with pytest.raises(InputError, match="is at odds with 1,500 cases and 3,000 controls"):
            world.harmonise(source, ld_scores=world.scores)
    else:
        record = world.harmonise(source, ld_scores=world.scores)[1]
        assert (record.n, record.case_share) == pytest.approx(expected)


def test_a_reference_must_have_the_studys_chromosomes(world, tmp_path):
    first = shutil.copytree(world.scores, tmp_path / "ld", ignore=shutil.ignore_patterns("2.*"))
    message = r"lacks chromosome 2.*`cross_trait.chromosomes: \[1\]`"
    labelled = {"a": write(world, "a", world.clean)}
    for sumstats in (
        labelled,
        {"a": world.write("ordered", world.clean)},
        {"a": world.write("shuffled", world.shuffled(world.clean))},
    ):
        with pytest.raises(InputError, match=message):
            world.run(ld_scores=first, sumstats=sumstats, skip_faulty=True)
    ids, variants = world.ids, world.variants[:2010]
    stub = write_plink(tmp_path / "stub", world.genotypes[:, :2010], ids, variants)
    with pytest.raises(InputError, match=message):
        world.run(reference=stub, sumstats=labelled)
    study = Study(tmp_path, 200, variants=4000, traits=1)
    study.genotypes, study.variants = world.genotypes, world.variants
    with pytest.raises(InputError, match=message):
        analyse(study.config(cross_trait={"ld_scores": first}))
    references = [{"ld_scores": first}, {"ld_scores": world.scores}, {"reference": stub}]
    h2 = [
        world.run(sumstats=labelled, chromosomes=[1], **one).h2["h2"].item() for one in references
    ]
    assert h2 == pytest.approx([h2[0]] * 3, abs=1e-6)
    assert 0.3 < h2[0] / world.h2 < 0.7


def test_gaps_in_files_by_chromosome(world, tmp_path):
    for chrom, rows in ((1, slice(2000)), (3, slice(2000, None))):
        variants = [(chrom, *row[1:]) for row in world.variants[rows]]
        write_plink(tmp_path / f"chr{chrom}", world.genotypes[:, rows], world.ids, variants)
        write(world, f"part{chrom}", world.clean[rows].assign(chrom=chrom))
    (tmp_path / "chr1_raw.bed").touch()
    parts = {"a": world.folder / "part{chrom}.tsv"}
    settings = {"reference": tmp_path / "chr{chrom}", "sumstats": parts}
    with pytest.raises(
        InputError, match=r"reference: .* chromosome 2.*sumstats.a: .* chromosome 2"
    ):
        world.run(**settings)
    found = world.run(**settings, chromosomes=[1, 3])
    assert found.h2["h2"].item() == world.h2
    assert "{" not in found.warnings
    (tmp_path / "1.annot").touch()
    with pytest.raises(InputError, match=r"annotations: .* has no file for chromosome 3"):
        world.run(**settings, chromosomes=[1, 3], annotations=tmp_path / "{chrom}.annot")
    found = world.run(sumstats=parts | {"b": write(world, "b", world.clean)}, skip_faulty=True)
    assert "has no file for chromosome 2" in found.counts.loc["a", "status"]


def test_lava_gives_no_liability_without_a_prevalence(world):
    source = {"path": write(world, "a", world.clean), "n_cases": 2000, "n_controls": 3000}
    sumstats = {"unknown": source, "rare": source | {"prevalence": 0.01}}
    lava = {"overlap": False, "loci": (loci := world.folder / "loci")}
    loci.write_text("CHR START STOP\n1 1 300000\n")
    found = world.run(sumstats=sumstats, methods="lava", lava=lava).local_h2.loc[1]
    assert np.isnan(found.loc["unknown", "h2_liability"])
    factor = (0.01 * 0.99 / 0.0266521) ** 2 / 0.24
    assert found.loc["rare", "h2_liability"] == pytest.approx(
        factor * found.loc["unknown", "h2"], rel=1e-4
    )


def test_a_catalogues_entry_with_a_known_fault_is_not_used(world, tmp_path):
    files = {name: write(world, name, world.clean) for name in "ab"}
    settings = {"ld_scores": world.scores, "catalogue": tmp_path}
    world.run(sumstats=files, **settings)
    path = next(path for path in tmp_path.glob("*/*.json") if read_record(path)["trait"] == "a")
    warning = "a.gz: Neff was taken as half the effective N, as in older PGC files."
    write_record(
        path, read_record(path) | {"warnings": [warning], "key": "earlier", "harmonising": 2}
    )
    with pytest.raises(InputError, match=r"'a' .* harmonised in spite of a fault"):
        world.run(**settings)
    assert set(harmonised(world.run(**settings, skip_faulty=True))) == {"b"}
    assert set(harmonised(world.run(sumstats=files, **settings))) == {"a", "b"}


def test_an_earlier_versions_entries_are_read_again_where_their_files_are(world, tmp_path):
    study = world.clean.assign(r2=np.where(np.arange(4000) % 10 == 0, 0.3, 1))
    names = ("here", "gone", "misread")
    files = {name: write(world, name, study, USUAL[:-2] + " r2") for name in names}
    misread = {"n": 5000, "columns": {"info": None}, "group": "Blood"}
    sumstats = {name: misread | {"path": path} for name, path in files.items()}
    sumstats["gone"]["columns"] = {}
    sumstats["halved"] = {"path": write(world, "halved", study), "n": 2500}
    sumstats["set"] = sumstats["halved"]
    settings = {"ld_scores": world.scores, "catalogue": tmp_path}
    world.run(sumstats=sumstats, against=[], **settings)
    for path in tmp_path.glob("*/*.json"):
        record = read_record(path) | {"harmonising": 2}
        if record["trait"] != "set":  # as the first version wrote them
            del record["harmonising"], record["source"], record["columns"], record["not_found"]
        write_record(path, record)
    for name in names[1:]:
        Path(files[name]).unlink()
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    with pytest.raises(InputError) as caught:
        world.run(**settings)
    halved, misread = caught.value.causes
    assert re.search(r"^The catalogue's 'halved' .* now gives another N", halved)
    assert re.search(r"^The catalogue's 'misread' .* may be wrong .* such as R2", misread)
    found = world.run(**settings, skip_faulty=True)
    counts = found.counts.drop(["halved", "misread"])[["info", "n"]]
    assert counts.T.to_dict("list") == {"here": [400, 5000], "gone": [400, 5000], "set": [0, 2500]}
    assert found.counts.loc["misread", "status"] == misread
    assert found.counts.loc["here", "group"] == "Blood"
    assert "('gone') are as an earlier version" in found.warnings
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before
    assert len(listing.entries(tmp_path)) == 5


@pytest.mark.parametrize(
    ("record", "dropped", "expected"),
    [
        ({"format": "ldsc"}, {}, []),
        ({"format": "ldsc"}, {"duplicate": 100}, [1]),
        ({"format": "fastgwa"}, {"p_value": 20}, [0]),
        ({"format": "plink2"}, {"flagged": 1000}, [0]),
        ({"format": "plink2"}, {"flagged": 9}, []),
        ({"format": "gwas-ssf", "columns": "p=P"}, {}, []),
        ({"format": "gwas-ssf", "columns": "p=P", "not_found": "eaf info"}, {}, [1]),
        ({"format": "bolt-lmm", "columns": "p=P"}, {}, [1]),
        ({"format": "saige", "case_share": 0.1}, {}, []),
        ({"format": "bolt-lmm", "harmonising": 3}, {}, []),
    ],
)
def test_a_change_touches_the_traits_whose_records_cannot_rule_it_out(record, dropped, expected):
    record = Record(5000, kept=1000, dropped=dict.fromkeys(REASONS, 0) | dropped, **record)
    assert [n for n, one in enumerate(CHANGES[:2]) if one.text in touching(record)] == expected


def test_a_pattern_may_not_lack_its_first_or_last_chromosome(world, tmp_path):
    for chrom in "12":
        write(world, f"only{chrom}_{chrom}", world.clean[world.clean["chrom"] == chrom])
    for has, lacks in ("12", "21"):
        with pytest.raises(InputError, match=f"has no file for chromosome {lacks}"):
            world.run(sumstats={"a": world.folder / f"only{has}_{{chrom}}.tsv"})
    for chrom in range(1, 22):
        write_plink(tmp_path / f"c{chrom}", world.genotypes[:, :1], world.ids, world.variants[:1])
    with pytest.raises(InputError, match=r"reference: .* has no file for chromosome 22"):
        world.run(reference=tmp_path / "c{chrom}", sumstats={"a": world.folder / "clean.tsv"})


def test_reference_samples_that_only_look_alike(world, tmp_path):
    (listed := tmp_path / "list").write_text("\n".join([*world.ids[:150], "S150", "S151"]))
    given = world.config(sumstats={"a": world.folder / "clean.tsv"}, reference_samples=listed)
    with pytest.raises(InputError, match=r"2 IDs differ .* samples.lookalike_ids: same"):
        analyse(given)
    for setting, count in (("same", 152), ("distinct", 150)):
        layout = run_stages(
            as_written(given | {"samples": {"lookalike_ids": setting}}), until="gather_scores"
        ).layout
        assert Reference(CrossTraitLayout.of(layout), 0).about.samples == count


def test_a_run_never_fits_another_projects_trait_of_the_same_name(world, tmp_path):
    settings = {"ld_scores": str(world.scores), "catalogue": str(tmp_path / "catalogue")}
    ours = world.run(sumstats={"bmi": write(world, "ours", world.clean)}, **settings).run
    given = world.config(sumstats={"bmi": write(world, "theirs", world.clean[:999])}, **settings)
    analyse(given | {"output": tmp_path / "theirs"})
    with pytest.raises(InputError, match="another run that shares the catalogue"):
        run_step(ours, "plan_estimates")


def test_headings_that_mean_one_thing_count_in_any_format(world):
    poor, rare = (np.arange(4000) % 10 == n for n in (0, 1))
    study = world.clean.assign(r2=np.where(poor, 0.3, 1), pval=world.clean["p"], N_total=5000)
    study = study.assign(EFFECT_ALLELE_FREQ=study["eaf"].mask(rare, 0.001))
    columns = "id effect other beta pval r2 EFFECT_ALLELE_FREQ N_total"
    sumstats = {"a": write(world, "a", study, columns)}
    row = world.run(ld_scores=world.scores, sumstats=sumstats).counts.loc["a"]
    assert row[["info", "frequency", "n"]].tolist() == [400, 400, 5000]
    assert row["columns"] == "beta=beta eaf=EFFECT_ALLELE_FREQ info=r2 n=N_total p=pval"
    manifest = world.folder / "manifest"
    manifest.write_text(f"trait,path,columns.info\na,{world.folder / 'a.tsv'},null\n")
    row = world.run(ld_scores=world.scores, manifest=manifest).counts.loc["a"]
    assert row[["info", "not_found"]].tolist() == [0, "info"]


@pytest.mark.parametrize("other", ["age", "ADDxage", "DOMDEV"])
def test_only_the_marginal_additive_test_is_taken(world, other):
    study = pd.concat([world.clean.assign(TEST=other, beta=1), world.clean.assign(TEST="ADD")])
    if other == "age":
        np.testing.assert_array_equal(alone(world, study, USUAL + " TEST"), world.z)
    else:
        with pytest.raises(InputError, match=f"rows of the tests '{other}'"):
            alone(world, study, USUAL + " TEST")
