"""What the field's tools and resources write, and the ways in which people then save it."""

import numpy as np
import pandas as pd
import pytest

from architecture import World, harmonised
from manygwas import InputError
from outside import peer

# By format: each heading, and the column of the study or the constant that it holds.
HEADERS = """
gwas-ssf rsid=id effect_allele=effect other_allele=other z-score=z n=n
gwas-ssf Chrom=chrom Pos=pos Name=x rsids=id effectAllele=effect otherAllele=other Beta=beta
 minus_log10_pval=log_p SE=se N=n ImpMAF=maf
labelled SNP=id Tested_Allele=effect Other_Allele=other Freq_Tested_Allele_in_HRS=eaf BETA=beta P=p
labelled MARKERNAME=id EA=effect NEA=other EAF=eaf OR=ratio LOG10P=minus_log_p Nsample=n
labelled SNP_ID=id ref=ref alt=alt ea=effect af=eaf num_samples=n or=ratio pval=p r2=1
plink2 #CHROM=chrom POS=pos ID=id A1=effect AX=other TEST=ADD OBS_CT=n BETA=beta P=p ERRCODE=.
plink1 CHR=chrom SNP=id BP=pos A1=effect TEST=ADD NMISS=n BETA=beta STAT=z P=p
plink1 CHR=chrom SNP=id BP=pos A1=effect F_A=eaf F_U=eaf A2=other CHISQ=1 P=p OR=ratio
plink1 CHR=chrom BP=pos SNP=id A1=effect A2=other N=3 P=p P(R)=0.5 OR=ratio OR(R)=1 Q=1 I=0
plink1 SNP=id A1=effect A2=other FRQ=eaf INFO=1 OR=ratio SE=se P=p
regenie-htp Name=id Chr=chrom Pos=pos Ref=other Alt=effect Model=ADD-WGR-LR Effect=beta
 LCI_Effect=0 Pval=p AAF=eaf Num_Cases=n Num_Controls=NA Info=REGENIE_SE=1;INFO=0.99;MAC=5
regenie-htp Name=id Chr=chrom Pos=pos Ref=other Alt=effect Model=ADD-WGR-FIRTH Effect=ratio
 LCI_Effect=0 Pval=p AAF=eaf Num_Cases=1000 Num_Controls=4000 Info=REGENIE_SE=1
saige CHR=chrom POS=pos SNPID=id Allele1=other Allele2=effect AC_Allele2=9 N=n BETA=beta Tstat=1
 p.value=p
gcta SNP=id A1=effect A2=other freq=eaf b=beta se=se p=p N=n
gcta Chr=chrom SNP=id bp=pos A1=effect A2=other Freq=eaf b=beta se=se p=p
gemma chr=chrom rs=id ps=pos n_miss=7 allele1=effect allele0=other af=eaf beta=beta se=se p_wald=p
ldak Predictor=id A1=effect A2=other Z=z n=n A1Freq=eaf
snptest alternate_ids=x rsid=id chromosome=chrom position=pos alleleA=other alleleB=effect info=1
 all_total=n all_maf=maf all_OR=1 frequentist_add_pvalue=p frequentist_add_beta_1=beta
bgenie chr=chrom rsid=id pos=pos a_0=other a_1=effect af=eaf bmi_beta=beta bmi-log10p=log_p
epacts #CHROM=chrom BEG=pos MARKER_ID=marker NS=n CALLRATE=1 MAF=maf PVALUE=p BETA=beta R2=0.001
rvtests CHROM=chrom POS=pos REF=other ALT=effect N_INFORMATIVE=5000:1000:4000 AF=eaf
 ALT_EFFSIZE=beta PVALUE=p
rvtests CHROM=chrom POS=pos REF=other ALT=effect N_INFORMATIVE=n Test=place Beta=beta Pvalue=p
raremetal rsID=id CHROM=chrom POS_b37=pos REF=other ALT=effect N=n N_studies=3 POOLED_ALT_AF=eaf
 EFFECT_SIZE=beta SE=se pvalue_neg_log10=log_p pvalue_GC=0.5
metal MarkerName=id Allele1=lower Allele2=other Freq1=eaf Effect=beta StdErr=se P-value=p TotalN=n
metal MarkerName=id Allele1=lower Allele2=other Weight=n Zscore=z P-value=p HetPVal=0.5
gwama rs_number=id reference_allele=effect other_allele=other eaf=-9 beta=beta p-value=p
 q_statistic=1 q_p-value=0.5 n_studies=2 n_samples=n
mtag SNP=id A1=effect A2=other Z=1 N=99 FRQ=eaf mtag_beta=beta mtag_z=z mtag_pval=p
hail locus=place alleles=pair n=n beta=beta standard_error=se p_value=p
neale variant=variant rsid=id nCompleteSamples=n AC=1 ytx=1 beta=beta tstat=z pval=p
pan-ukb chr=chrom pos=pos ref=other alt=effect af_EUR=eaf beta_EUR=beta neglog10_pval_EUR=log_p
finngen #CHROM=chrom POS=pos REF=other ALT=effect af=eaf beta=beta sebeta=se pval=p
finngen-meta #CHR=chrom POS=pos REF=other ALT=effect all_meta_N=3 all_inv_var_meta_beta=beta
 all_inv_var_meta_p=p all_inv_var_het_p=0.5 all_meta_sample_N=n
bbj SNP=id CHR=chrom POS=pos REF=other ALT=effect Frq=eaf Rsq=1 BETA=beta SE=se P=p N=n
pgc #CHROM=chrom POS=pos ID=id A1=effect A2=other BETA=beta PVAL=p FCON=eaf NEFFDIV2=2500
giant SNP=id A1=effect A2=other Freq1.Hapmap=eaf b=beta se=se p=p N=n
diagram SNP=id RISK_ALLELE=effect OTHER_ALLELE=other P_VALUE=p OR=ratio
gwas-catalog hm_rsid=id hm_effect_allele=effect hm_other_allele=other hm_beta=beta beta=1 p_value=p
ldsc SNP=id A1=effect A2=other N=n CHISQ=1 Z=z
""".replace("\n ", " ").splitlines()[1:]
PLAIN = "rsid=id effect_allele=effect other_allele=other beta=beta se=se p=p eaf=eaf n=n"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"), samples=100, variants=1000)
    world.clean = world.study().query("0.02 < eaf < 0.98")
    world.z = world.harmonise(world.write("a", world.clean))[0]["z"]
    return world


def laid_out(study, header):
    s, odd = {name: study[name].to_numpy() for name in study}, np.arange(len(study)) % 2 == 1
    place = s["chrom"] + ":" + s["pos"].astype(str)
    s |= {
        "ratio": np.exp(s["beta"]),
        "maf": np.minimum(s["eaf"], 1 - s["eaf"]),
        "minus_log_p": -s["log_p"],
        "lower": [allele.lower() for allele in s["effect"]],
        "ref": np.where(odd, s["effect"], s["other"]),
        "alt": np.where(odd, s["other"], s["effect"]),
        "place": place,
        "marker": place + "_" + s["other"] + "/" + s["effect"] + "_Intron:A1",
        "variant": place + ":" + s["other"] + ":" + s["effect"],
        "pair": '["' + s["other"] + '","' + s["effect"] + '"]',
    }
    return pd.DataFrame({k: s.get(v, v) for k, v in (p.split("=", 1) for p in header.split())})


def write(world, name, table):
    table.to_csv(path := world.folder / f"{name}.txt", sep="\t", index=False, quoting=3)
    return {"path": path}


def test_every_tools_header_gives_the_same_trait(world):
    for line in HEADERS:
        name, header = line.split(" ", 1)
        source = write(world, name, laid_out(world.shuffled(world.clean), header))
        if not any(mark in f"{header} " for mark in ("=n ", "=5000", "=4000", "=2500")):
            source["n"] = 5000
        arrays, record = world.harmonise(source)
        assert (record.format, record.n) == (name, pytest.approx(5000, rel=1e-9))
        np.testing.assert_allclose(arrays["z"], world.z, atol=1e-5, err_msg=name)


def test_the_signs_of_plink_1_and_gemma_are_those_of_a_regression(world, tmp_path):
    x, y = world.genotypes, world.random.normal(size=100)
    prefix, trait = str(world.path).removesuffix(".bed"), tmp_path / "y"
    fam = pd.read_csv(f"{prefix}.fam", sep=r"\s+", header=None)[[0, 1]].assign(y=y)
    fam.to_csv(trait, sep=" ", header=False, index=False)
    options = ["--pheno", trait, "--allow-no-sex", "--threads", 1, "--memory", 256]
    peer("plink1.9", "--bfile", prefix, *options, "--linear", "--out", tmp_path / "p")
    peer("gemma", "-bfile", prefix, "-p", trait, "-n", 3, "-lm", "-outdir", tmp_path, "-o", "g")
    beta = (x - x.mean(0)).T @ y / x.var(0) ** 0.5 / 10 / y.std()
    plain = world.write("ours", world.clean.assign(z=beta[world.clean.index]))
    files = {"plink": tmp_path / "p.assoc.linear", "gemma": tmp_path / "g.assoc.txt", "ours": plain}
    found = world.run(sumstats=files)
    assert found.counts["n"].tolist() == [100, 5000, 100]
    for arrays in (z := harmonised(found)).values():
        np.testing.assert_allclose(arrays["z"], z["ours"]["z"], rtol=0.03, atol=0.01)


def test_what_a_header_leaves_open_is_refused_with_the_cause(world):
    study = world.clean
    panukb = "chr=chrom pos=pos ref=other alt=effect beta_AFR=1 neglog10_pval_AFR=1 beta_EUR=beta "
    panukb = laid_out(study, panukb + "neglog10_pval_EUR=log_p")
    terms = pd.concat([laid_out(study, PLAIN).assign(kind=k) for k in ("age", "ADD")])
    terms.iloc[: len(study), 3:6] = [0.1, 0.1, 0.3]
    other_p = laid_out(study, PLAIN).assign(p=study["p"].to_numpy()[::-1])
    cases = {
        "several analyses.*'beta_AFR', 'beta_EUR'": (panukb, {"beta": "beta_EUR"}),
        "do not say which allele": (
            laid_out(study, "SNP=id A1=other A2=effect BETA=beta P=p"),
            {"effect_allele": "A2", "other_allele": "A1"},
        ),
        "several tests of": (terms, {"test": "kind"}),
        "p values in p are not those of its effects": (other_p, {"p": None}),
    }
    cases["seem to be unsigned"] = (laid_out(study, PLAIN + " Z=log_p"), {"p": "p"})
    for message, (table, columns) in cases.items():
        source = write(world, "a", table) | {"n": 5000}
        with pytest.raises(InputError, match=message):
            world.harmonise(source)
        arrays, _ = world.harmonise(source | {"columns": columns})
        np.testing.assert_allclose(arrays["z"], world.z, atol=1e-5)


def test_a_mixed_models_n_comes_from_its_errors_or_stops(world):
    header = "SNP=id ALLELE1=effect ALLELE0=other A1FREQ=eaf BETA=beta SE=se P_BOLT_LMM=p"
    header += " INFO=info"

    def n_of(variance, effective, n, /, se=None, info=1, **entry):
        s = world.clean.assign(info=info)
        se = se or (variance / (2 * s["eaf"] * (1 - s["eaf"]) * effective)) ** 0.5
        source = write(world, "a", laid_out(s.assign(se=se, beta=s["z"] * se), header))
        return world.harmonise(source | entry | {"n": n})[1].n

    assert n_of(1, 5000, 5000) == n_of(20, 5000, 5000) == n_of(1, 6500, 5000, n_is="total") == 5000
    with pytest.raises(InputError, match=r"mixed model.* 30% too high.*sumstats.a.variance"):
        n_of(1, 6500, 5000)
    assert n_of(20, 100_000, 100_000) == 100_000
    assert n_of(1, 5000, 5000, se=5000**-0.5) == n_of(1, 5000, 5000, se=0.02) == 5000
    assert n_of(1, 5000, 5000, info=0.91) == 5000
    assert n_of(20, 6500, 5000, variance=20) == pytest.approx(6500, rel=0.005)
    with pytest.raises(InputError, match="Give the variance of the trait in the unit"):
        n_of(20, 6500, 5000, variance=1)


def test_layouts_of_files_and_of_a_manifest(world):
    table = laid_out(world.clean, PLAIN).assign(note="x")
    head, *rows = table.to_csv(sep="\t", index=False).splitlines(keepends=True)
    body = "".join(rows)
    texts = {
        "titled": "Table S3. Results for BMI\n\n" + head + body,
        "commas": head.replace("\t", ";") + body.replace("\t", ";").replace(".", ","),
        "joined": head + "".join(rows[:300]) + head + "".join(rows[300:]),
        "row_names": table.to_csv(sep=" ", index_label=False, quoting=2),
        "trailing": head + body.replace("\n", "\t\n"),
        "blank": head + "".join(rows[:9]) + "   \n" + "".join(rows[9:]),
        "hash": "#" + head + body,
        "footer": "# made by\n" + head + body + "# Completed successfully at 2020\n",
        "missing": head + "rs1\tA\tG\tn/a\tn/a\tn/a\tn/a\tn/a\tx\n" + body,
        "renamed": head.replace("effect_allele", "X").replace("beta", "Y") + body,
    }
    manifest = "Our studies\ntrait\tpath\tn\tcolumns\n"
    for name, text in texts.items():
        (path := world.folder / name).write_text(text)
        given = "5000,5\t{effect_allele: X, beta: Y, info: null}" if name == "renamed" else "n/a"
        manifest += f"{name}\t{path}\t{given}\n"
    (path := world.folder / "manifest").write_text(manifest)
    found = world.run(manifest=path, against=[])
    assert found.counts["n"].to_dict() == dict.fromkeys(texts, 5000) | {"renamed": 5000.5}
    for name, arrays in harmonised(found).items():
        np.testing.assert_allclose(arrays["z"], world.z, atol=1e-5, err_msg=name)
