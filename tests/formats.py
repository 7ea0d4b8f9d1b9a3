"""Writers of BGEN and PGEN files for tests."""

import bgen
import numpy as np
import pgenlib


def write_bgen(path, ids, variants, embed=True, **options):
    """`variants` are the keyword arguments of BgenWriter.add_variant."""
    with bgen.BgenWriter(path, len(ids), ids if embed else [], **options) as writer:
        for number, variant in enumerate(variants):
            labels = {"varid": "", "rsid": f"v{number}", "chrom": "1", "pos": number + 1}
            writer.add_variant(**labels | {"alleles": ["C", "A"]} | variant)
    return path


def imputed(study, depth=8, phased=False):
    """Blur the study's calls into probabilities that this bit depth holds exactly."""
    levels, calls = 2**depth - 1, study.genotypes.T
    blur = study.random.integers(0, levels // 8 + 1, (2, *calls.shape)) / levels
    if phased:
        second = np.abs(np.stack([calls >= 1, calls == 2]) - blur)
        columns = [1 - second[0], second[0], 1 - second[1], second[1]]
        dosages = second.sum(axis=0)
    else:
        columns = [
            (calls == n) * (1 - blur.sum(axis=0))
            + (calls == (n + 1) % 3) * blur[0]
            + (calls == (n + 2) % 3) * blur[1]
            for n in range(3)
        ]
        dosages = columns[1] + 2 * columns[2]
    probabilities = np.stack(columns, axis=2)
    probabilities[np.isnan(calls)] = dosages[np.isnan(calls)] = np.nan
    study.genotypes = dosages.T
    return [{"genotypes": rows, "bit_depth": depth, "phased": phased} for rows in probabilities]


def write_pgen(path, ids, records, alleles=None, dosages=None, sexes=None):
    """`records` are (chrom, id, ref, alts); `alleles` is (records, 2 x samples), -9 if missing."""
    options = {"dosage_present": True} if alleles is None else {"allele_ct_limit": 4}
    with pgenlib.PgenWriter(bytes(path), len(ids), len(records), False, **options) as writer:
        for number, (_, _, _, alts) in enumerate(records):
            if alleles is None:
                writer.append_dosages(np.nan_to_num(dosages[number], nan=-9))
            else:
                writer.append_alleles(alleles[number].astype(np.int32), False, alts.count(",") + 2)
    lines = [f"{c}\t{n + 1}\t{i}\t{r}\t{a}\tx=1 y\n" for n, (c, i, r, a) in enumerate(records)]
    path.with_suffix(".pvar").write_text(
        "##note\n#CHROM\tPOS\tID\tREF\tALT\tINFO\n" + "".join(lines)
    )
    rows = zip(ids, ["NA"] * len(ids) if sexes is None else sexes, strict=True)
    path.with_suffix(".psam").write_text("#IID\tSEX\n" + "".join(f"{i}\t{s}\n" for i, s in rows))
    return path
