"""ldsc's files: LD scores with their counts, annotations, and lists of regression variants."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from manygwas.cross_trait.tasks import by_number, score_files
from manygwas.errors import InputError, a_few
from manygwas.files import atomic
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.genotypes.files import by_chromosome
from manygwas.results.tsv import write_tsv
from manygwas.tables.text import line_runs

LABELS = ("CHR", "SNP", "BP", "CM", "MAF")


def read_frame(path: Path, has_header: bool = True) -> pd.DataFrame:
    """A table whose cells are separated by white space. IDs stay text."""
    text = b"".join(run for _, run in line_runs(path))
    try:
        return pd.read_csv(
            io.BytesIO(text),
            sep=r"\s+",
            header=0 if has_header else None,
            dtype={"SNP": str, "CHR": str} if has_header else str,
            keep_default_na=False,
            low_memory=False,
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        problem = " ".join(str(error).split())
        raise InputError(f"{path} is not a whole table ({problem}). Restore it.") from None


def numbers(path: Path, frame: pd.DataFrame, column: str) -> np.ndarray:
    values = pd.to_numeric(frame[column], errors="coerce").to_numpy(np.float64)
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        raise InputError(
            f"{path}, row {frame.index[wrong[0]]} after the first: {column} is "
            f"'{frame[column].iloc[wrong[0]]}'. It must be a number."
        )
    return values


def read_scores(
    folder: Path, autosomes: int, takes: Callable[[str], bool]
) -> tuple[pa.Table, dict[str, float]]:
    """The variants with their total score, and the number of common variants by chromosome."""
    files, tables, common = score_files(folder), [], dict[str, float]()
    for path, counted in zip(files[::2], files[1::2], strict=True):
        frame = read_frame(path)
        columns = [name for name in frame if name not in LABELS]
        total = columns if len(columns) == 1 else [n for n in columns if n in ("baseL2", "base")]
        if not total or not {"CHR", "SNP", "BP"} <= set(frame):
            raise InputError(
                f"{path} has the columns {a_few(list(frame))}, and needs CHR, SNP, BP and L2 or "
                "baseL2. Give the scores of all variants together."
            )
        counts = read_frame(counted, has_header=False)
        if counts.shape != (1, len(columns)):
            raise InputError(f"{counted} needs one number for each score in {path}. Restore it.")
        count = numbers(counted, counts, counts.columns[columns.index(total[0])])[0]
        names = {name: chromosome_name(name, autosomes) for name in frame["CHR"].unique()}
        shares = frame["CHR"].map(names).value_counts(normalize=True, sort=False).to_dict()
        shares = shares or {str(by_number(path)): 1}
        if not any(map(takes, shares)):
            continue
        if not all(map(takes, shares)):
            raise InputError(
                f"{path} holds several chromosomes under one count of variants, so "
                "cross_trait.chromosomes cannot choose among them. Give each a file of its own."
            )
        common |= {chrom: common.get(chrom, 0) + count * one for chrom, one in shares.items()}
        table = {
            "chrom": pa.array(frame["CHR"].map(names), pa.string()),
            "pos": numbers(path, frame, "BP").astype(np.int64),
            "id": pa.array(frame["SNP"], pa.string()),
            "L2": numbers(path, frame, total[0]),
        }
        tables.append(pa.table(table).sort_by("pos"))
    return pa.concat_tables(tables) if tables else pa.table({}), common


def write_scores(folder: Path, chrom: str, variants: pa.Table, totals: Mapping) -> None:
    names = list(totals["M"])
    table = variants.select(["chrom", "id", "pos", *names])
    headings = ["CHR", "SNP", "BP", "baseL2" if names[1:] else "L2", *names[1:]]
    write_tsv(
        folder / f"{chrom}.l2.ldscore.gz", [table.rename_columns(headings)], for_programs=True
    )
    for kind in ("M", "M_5_50"):
        with atomic(folder / f"{chrom}.l2.{kind}") as private:
            private.write_text("\t".join(f"{one:.10g}" for one in totals[kind].values()) + "\n")


def read_annotations(
    pattern: str, every: pa.Table, wanted: pa.Table, autosomes: int
) -> dict[str, np.ndarray]:
    """For the `wanted` of `every` variant of a chromosome. Without IDs, rows go by file order."""
    chrom = every["chrom"][0].as_py()
    files = by_chromosome(pattern) if "{chrom}" in pattern else {chrom: pattern}
    paths = [path for name, path in files.items() if chromosome_name(name, autosomes) == chrom]
    if not paths:
        raise InputError(f"cross_trait.annotations: {pattern} has no chromosome {chrom}. Add it.")
    frame = read_frame(path := Path(paths[0]))
    if "CHR" in frame:
        names = [
            name for name in frame["CHR"].unique() if chromosome_name(name, autosomes) == chrom
        ]
        frame = frame[frame["CHR"].isin(names)]
    in_file, ours = (
        table["record"].to_numpy() * 2**16 + table["allele"].to_numpy() for table in (every, wanted)
    )
    rows = np.searchsorted(np.sort(in_file), ours)
    listed = every["id"].take(np.argsort(in_file)).to_pylist()
    if "SNP" in frame and frame["SNP"].tolist() != listed:
        frame = frame.drop_duplicates("SNP", keep=False)
        rows = pd.Index(frame["SNP"]).get_indexer(wanted["id"].to_pylist())
        if (rows < 0).any():
            raise InputError(
                f"{path} does not have exactly one row for {wanted['id'][int(rows.argmin())]}. "
                "Annotate every variant of cross_trait.reference."
            )
    elif len(frame) != len(every):
        raise InputError(
            f"{path} has {len(frame):,} rows, and chromosome {chrom} of the reference has "
            f"{len(every):,} variants. Give it a row for each, or a column SNP."
        )
    columns = [name for name in frame if name not in (*LABELS, "base")]
    return {name: numbers(path, frame, name)[rows] for name in columns}


def read_variant_list(path: Path) -> pd.DataFrame:
    """IDs as `id`, and `effect_allele` and `other_allele` if a header names A1 and A2."""
    frame = read_frame(path, has_header=False)
    header = [cell.upper() for cell in frame.iloc[0]]
    names = {"SNP": "id", "RSID": "id", "ID": "id", "A1": "effect_allele", "A2": "other_allele"}
    columns = {names[cell]: number for number, cell in enumerate(header) if cell in names}
    if "id" not in columns:
        return pd.DataFrame({"id": frame[0]})
    columns = columns if len(columns) == 3 else {"id": columns["id"]}
    return pd.DataFrame({name: frame[number][1:] for name, number in columns.items()})
