"""One trait in every outside format, and files with faults."""

import gzip
import tarfile

import numpy as np
import pandas as pd
import pytest

from architecture import World, harmonised
from manygwas import InputError

# Each heading, and the column of the study that it holds.
LAYOUTS = {
    "gwas-ssf": "chromosome=chrom base_pair_location=pos effect_allele=effect other_allele=other "
    "odds_ratio=ratio standard_error=se effect_allele_frequency=eaf p_value=p rsid=na n=n",
    "plink2": "#CHROM=chrom POS=pos ID=id REF=ref ALT=alt A1=effect A1_FREQ=eaf TEST=add OBS_CT=n "
    "BETA=beta SE=se P=p ERRCODE=dot",
    "regenie": "CHROM=chrom GENPOS=pos ID=id ALLELE0=other ALLELE1=effect A1FREQ=eaf N=n TEST=add "
    "BETA=beta SE=se LOG10P=log_p EXTRA=na",
    "saige": "CHR=chrom POS=pos MarkerID=id Allele1=other Allele2=effect AF_Allele2=eaf BETA=beta "
    "SE=se p.value=p p.value.NA=half N_case=cases N_ctrl=controls",
    "bolt-lmm": "SNP=id CHR=chrom BP=pos ALLELE1=effect ALLELE0=other A1FREQ=eaf BETA=beta SE=se "
    "P_BOLT_LMM_INF=half P_BOLT_LMM=p",
    "fastgwa": "CHR=chrom SNP=id POS=pos A1=effect A2=other N=n AF1=eaf BETA=beta SE=se P=p",
    "neale": "variant=variant minor_allele=ref minor_AF=maf low_confidence_variant=false "
    "n_complete_samples=n beta=beta se=se pval=p",
    "finngen": "#chrom=chrom pos=moved ref=other alt=effect rsids=ids pval=p mlogp=log_p beta=beta "
    "sebeta=se af_alt=eaf",
    "gwas-vcf": "#CHROM=chrom POS=pos ID=id REF=other ALT=effect QUAL=dot FILTER=passed INFO=dot "
    "FORMAT=keys ieu-a-1=fields",
    "big40": "chr=padded rsid=id pos=pos a1=other a2=effect beta=beta se=se pval(-log10)=log_p",
    "daner": "CHR=chrom SNP=id BP=pos A1=effect A2=other FRQ_A_2000=eaf FRQ_U_6000=eaf INFO=one "
    "OR=ratio SE=se P=p Neff_half=half_n",
    "ukb-ppp": "CHROM=chrom GENPOS=moved ID=variant ALLELE0=other ALLELE1=effect A1FREQ=eaf N=n "
    "TEST=add BETA=beta SE=se LOG10P=log_p EXTRA=na",
    "columns": "marker=id tested=effect reference=other b=beta error=se size=n",
}
NEED_N = ("bolt-lmm", "finngen", "big40")
COLUMNS = {"id": "marker", "effect_allele": "tested", "other_allele": "reference"}
COLUMNS |= {"beta": "b", "se": "error", "n": "size"}


def laid_out(study, layout):
    s, odd = {name: study[name].to_numpy() for name in study}, np.arange(len(study)) % 2 == 1

    def joined(names):
        return [":".join(map(str, row)) for row in zip(*map(s.get, names.split()), strict=True)]

    s |= {"na": "NA", "add": "ADD", "dot": ".", "false": "false", "passed": "PASS"}
    s |= {"half": 0.5, "one": 1, "cases": 1500, "controls": 3500, "half_n": 2500}
    s |= {
        "ratio": np.exp(s["beta"]),
        "maf": np.minimum(s["eaf"], 1 - s["eaf"]),
        "ref": np.where(odd, s["effect"], s["other"]),
        "alt": np.where(odd, s["other"], s["effect"]),
        "variant": joined("chrom pos other effect"),
        "moved": s["pos"] + 12_345,
        "ids": np.where(odd, "rs0," + s["id"], s["id"]),
        "padded": "0" + s["chrom"],
    }
    if layout == "gwas-vcf":
        s["keys"] = np.where(odd, "ES:SE:LP:AF:SS", "AF:LP:ES:SE")
        s["fields"] = np.where(odd, joined("beta se log_p eaf"), joined("eaf log_p beta se"))
    return pd.DataFrame({k: s[v] for k, v in (pair.split("=") for pair in LAYOUTS[layout].split())})


def write(world, study, layout, change=lambda table: table):
    table, path = change(laid_out(study, layout)), world.folder / f"{layout}.gz"
    separator = {"regenie": " ", "big40": " ", "ukb-ppp": " ", "columns": ","}.get(layout, "\t")
    top = "##fileformat=VCFv4.2\n##SAMPLE=<ID=a,TotalControls=5000>\n" * (layout == "gwas-vcf")
    path.write_bytes(gzip.compress((top + table.to_csv(sep=separator, index=False)).encode(), 1))
    if layout == "ukb-ppp":
        with tarfile.open(path := world.folder / "protein.tar", "w") as archive:
            for chrom, rows in table.groupby("CHROM"):
                rows.to_csv(member := world.folder / f"chr{chrom}.gz", sep=" ", index=False)
                archive.add(member, f"protein/{member.name}")
    source = {"path": path} | ({"n": 5000} if layout in NEED_N else {})
    return source | ({"columns": COLUMNS} if layout == "columns" else {})


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"), samples=100, variants=2000)
    world.clean = world.study()
    return world


def test_a_trait_in_every_format_has_a_correlation_of_one_with_itself(tmp_path):
    study = (world := World(tmp_path, samples=100, variants=2000)).study()
    study = study[study["eaf"].between(0.02, 0.98)]
    sumstats = {layout: write(world, world.shuffled(study), layout) for layout in LAYOUTS}
    sumstats["ldsc"] = world.write("plain", study)
    settings = {"sumstats": sumstats, "against": "ldsc", "catalogue": tmp_path / "catalogue"}
    # ldsc stops after three passes, when the weights of h2 and of the covariance still differ.
    for estimator, limit in (("ldsc", 2e-3), ("batched", 1e-6)):
        found = world.run(**settings, ldsc={"estimator": estimator})
        assert len(found.rg) == len(LAYOUTS)
        np.testing.assert_allclose(found.rg["rg"], found.rg["rg"].iloc[0], atol=1e-6)
        assert found.rg["rg"].iloc[0] == pytest.approx(1, abs=limit)
    arrays = harmonised(found)
    for layout in LAYOUTS:
        np.testing.assert_allclose(arrays[layout]["z"], arrays["ldsc"]["z"], rtol=1e-6, atol=1e-6)
        assert found.counts.loc[layout, "format"] == layout.replace("ukb-ppp", "regenie")
    assert set(found.counts["n"]) == {5000}
    assert found.counts["case_share"].dropna().to_dict() == {"daner": 0.5, "saige": 0.3}
    assert (found.counts.loc[:, "kept":].sum(axis=1) == len(study)).all()
    assert "finngen.gz is on another genome build" in found.warnings


def test_tiny_p_values_and_flagged_rows(world):
    study = world.clean.query("effect + other not in ['AT', 'CG'] and 0.1 < eaf < 0.9")

    def change(table):
        table = table.astype({"P": object}).reset_index(drop=True)
        table.loc[:2, ["BETA", "P"]] = [[0.5, "2.1611958935232732e-545"], [0.6, "0"], [0.001, "0"]]
        table.loc[3, "ERRCODE"] = "VIF_TOO_HIGH"
        return pd.concat([table.assign(TEST="age", BETA=9), table])

    arrays, record = world.harmonise(write(world, study, "plink2", change))
    z = np.abs(arrays["z"][study.index[:4]])
    np.testing.assert_allclose(z, [50, 60, np.nan, np.nan], rtol=1e-6)
    assert [record.dropped["flagged"], record.dropped["p_value"]] == [len(study) + 1, 1]


def rename(**names):
    return lambda table: table.rename(columns=names)


def cell(column, value):
    return lambda table: table.assign(**{column: [*table[column][:5], value, *table[column][6:]]})


@pytest.mark.parametrize(
    ("layout", "change", "settings", "message"),
    [
        ("fastgwa", rename(AF1="FREQ"), {}, "no known format.*effect_allele and other_allele"),
        ("fastgwa", rename(), {"format": "saige"}, "lacks columns of the saige format"),
        ("fastgwa", rename(), {"columns": {"p": "PVAL"}}, "has no column 'PVAL'"),
        (
            "fastgwa",
            cell("BETA", "0x5"),
            {},
            r"fastgwa.gz, line 7, column 'BETA': '0x5' is not",
        ),
        ("fastgwa", lambda table: table[:0], {}, "has 0 rows"),
        ("fastgwa", lambda table: table.assign(P=-np.log10(table["P"])), {}, "not between 0 and 1"),
        ("fastgwa", rename(), {"columns": {"odds_ratio": "BETA"}}, "many are not positive"),
        ("daner", rename(), {"columns": {"beta": "OR"}}, "their median is 1.00"),
        ("big40", rename(), {"n": None}, "gives no sample size"),
        (
            "gwas-ssf",
            lambda t: t.assign(base_pair_location=t.iloc[:, 1] + 777),
            {},
            "another genome",
        ),
        ("gwas-ssf", rename(), {"genome_build": "GRCh38"}, "is on GRCh38 and the reference is"),
        (
            "fastgwa",
            rename(),
            {"columns": {"effect_allele": "A2", "other_allele": "A1"}},
            "its signs may be reversed",
        ),
    ],
)
def test_faulty_files_are_explained(world, layout, change, settings, message):
    source = write(world, world.clean, layout, change) | settings
    with pytest.raises(InputError, match=message):
        world.harmonise(source, genome_build="GRCh37")


def test_a_file_that_is_cut_short(world):
    path = write(world, world.clean, "regenie")["path"]
    whole = path.read_bytes()
    for content, message in (
        (whole[:-900], "cannot be read"),
        (gzip.decompress(whole)[:-40], "line 2001: \\d+ cells where the header has 12"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            world.harmonise(path)


def test_without_reference_alleles_the_traits_outvote_a_wrong_one(world):
    study = world.clean
    saved = world.run(sumstats={"a": world.write("a", study)}).folder / "ld_scores"
    wrong = study.assign(other=study["other"].mask(study["effect"] + study["other"] == "AG", "C"))
    studies = {"a": study, "b": world.shuffled(study), "c": wrong}
    sumstats = {name: world.write(name, one) for name, one in studies.items()}
    saved = saved.rename(world.folder / "saved")
    found = world.run(ld_scores=saved, sumstats=sumstats, ldsc={"estimator": "batched"})
    count = (wrong["other"] != study["other"]).sum()
    assert found.counts["allele_mismatch"].tolist() == [0, 0, count]
    np.testing.assert_allclose(found.rg["rg"], 1, atol=1e-4)


def test_a_lone_quotation_mark_swallows_no_row(world):
    path = write(world, world.clean, "fastgwa", lambda table: table.assign(NOTE="x"))["path"]
    lines = gzip.decompress(path.read_bytes()).decode().split("\n")
    lines[900] = lines[900].replace("\tx", '\t"x')
    path.write_text("#made by hand\n" + "\n".join(lines))
    assert world.harmonise(path)[1].rows == 2000
