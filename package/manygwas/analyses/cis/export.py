"""`manygwas export --format tensorqtl`: a cis run in tensorQTL's files and columns."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.pairs import write_parquet
from manygwas.analyses.cis.parts import row_groups
from manygwas.analyses.cis.tables import INDEPENDENT, PAIRS, UNITS, frames_of, ids_of
from manygwas.analyses.cis.window_p import nominal_p, strength_of
from manygwas.errors import InputError
from manygwas.genotypes.source import LABELS
from manygwas.steps.provenance import FORMAT_VERSION
from manygwas.store.export import ORDINARY, check_output, file_stems
from manygwas.store.export_record import ExportRecord
from manygwas.store.outdated import is_outdated
from manygwas.system.files import read_json
from manygwas.tables.table import Selection
from manygwas.tables.tsv import write_tsv

logger = logging.getLogger(__name__)

Writer = Callable[[Path], None]


def export_tensorqtl(
    folder: Path, output: Path, traits: Sequence[str], prefix: str | None, outdated: bool
) -> None:
    layout, prefix = CisLayout(folder, folder), prefix or "manygwas"
    if not ORDINARY.fullmatch(prefix):
        raise InputError(f"--prefix '{prefix}' is no plain name. Use letters, digits and _ . + -")
    run, export = _finished(layout, outdated), Export(layout, traits)
    writers: dict[str, Writer] = {"cis_qtl.txt.gz": partial(_text, export.windows())}
    if "independent_signals" in run:
        writers["cis_independent_qtl.txt.gz"] = partial(_text, export.independent())
    files = {
        run["spellings"][chrom]: layout.pairs / name for chrom, name in run.get("pairs", {}).items()
    }
    for chrom, stem in file_stems(list(files)).items():
        writers[f"cis_qtl_pairs.{stem}.parquet"] = partial(_parquet, export.pairs([files[chrom]]))
    if files:
        significant = export.significant(files.values(), run["storey"]["fdr"])
        writers["cis_qtl.signif_pairs.parquet"] = partial(_parquet, significant)
    has_scan = layout.qc.exists() and "trans" in read_json(layout.qc)
    if has_scan and (outdated or not is_outdated(folder)):
        writers["trans_qtl_pairs.parquet"] = partial(_parquet, export.trans())

    paths = {output / f"{prefix}.{name}": write for name, write in writers.items()}
    check_output(output, paths, run)
    (record := ExportRecord(output)).require_own(paths)
    output.mkdir(parents=True, exist_ok=True)
    for path, write in paths.items():
        with record.writing(path) as private:
            write(private)
    logger.info(f"Wrote {len(paths):,} file(s) to {output}, whose names start with {prefix}.")
    if "pairs" not in run:
        logger.info("For the files of every test, run again with `cis.pairs: true`.")


class Export:
    def __init__(self, layout: CisLayout, patterns: Sequence[str]) -> None:
        self.layout, units = layout, pd.concat(frames_of(layout.units, UNITS))
        units = units.set_index(pd.Index(units["trait"], name=None))
        # As tensorQTL, which leaves out `end_distance` from the pairs of such a BED.
        self.are_points = bool((units["start"] == units["end"])[units["start"].notna()].all())
        units["group"] = units["group"].where(units["group_size"].notna())  # or it reads "NA"
        self.has_groups = bool(units["group"].notna().any())
        # A trait's exact name is never read as a glob.
        globs = Selection([one for one in patterns if one not in units.index])
        chosen = [globs.takes(name) for name in units.index] | units.index.isin(patterns)
        globs.require_all("--trait", [layout.units])
        units["group"] = units["group"].fillna(units["trait"])
        # tensorQTL gives the threshold for p with the fitted degrees of freedom.
        strengths = strength_of(units["nominal_threshold"].to_numpy(), units["df"].to_numpy())
        units["threshold"] = nominal_p(strengths, units["beta_df"].to_numpy())
        self.leads = units[units["permutation_p"].notna()]
        self.units = units[chosen] if patterns else units

    def windows(self) -> pd.DataFrame:
        has_p = "permutation_p" if len(self.leads) else "best_neg_log10_p"
        units = self.units[self.units[has_p].notna()]
        found = self._signals(units.rename(columns=lambda name: name.removeprefix("best_")))
        return found.assign(qval=units["storey_q"], pval_nominal_threshold=units["threshold"])

    def independent(self) -> pd.DataFrame:
        signals = self._chosen(pd.concat(frames_of(self.layout.independent, INDEPENDENT)))
        return self._signals(signals).assign(rank=signals["rank"])

    def pairs(self, paths: Iterable[Path]) -> Iterator[pd.DataFrame]:
        tables = (table for path in paths for table in row_groups(path))
        for table in chain([PAIRS.empty_table()], tables):
            found = self._tests(self._chosen(table.to_pandas()))
            yield found.drop(columns=["end_distance"] * self.are_points)

    def significant(self, paths: Iterable[Path], fdr: float) -> Iterator[pd.DataFrame]:
        """The pairs of significant windows that pass their thresholds."""
        leads = self.leads[self.leads["storey_q"] <= fdr].set_index("group")
        about = {"pval_nominal_threshold": leads["threshold"]}
        about |= {"min_pval_nominal": 10 ** -leads["best_neg_log10_p"]}
        windows = pd.DataFrame(about | {"pval_beta": leads["permutation_p"]})
        for pairs in self.pairs(paths):
            groups = self.units["group"].reindex(pairs["phenotype_id"]).set_axis(pairs.index)
            if self.has_groups:
                pairs.insert(1, "group_id", groups)
            pairs = pairs.join(windows.reindex(groups).set_axis(pairs.index))
            yield pairs[pairs["pval_nominal"] <= pairs["pval_nominal_threshold"]]

    def trans(self) -> Iterator[pd.DataFrame]:
        schema = pa.schema([*PAIRS, ("trans_q", pa.float64())])
        for hits in frames_of(self.layout.hits, schema):
            hits = self._chosen(hits[hits["trans_q"].notna()])
            found = {"variant_id": _ids(hits), "phenotype_id": hits["trait"]}
            tests = hits[["beta", "se", "eaf"]].set_axis(["b", "b_se", "af"], axis=1).astype("f4")
            yield pd.DataFrame(found | {"pval": 10 ** -hits["neg_log10_p"]}).join(tests)

    def _chosen(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[self.units.index.get_indexer(rows["trait"]) >= 0].reset_index(drop=True)

    def _tests(self, rows: pd.DataFrame) -> pd.DataFrame:
        found = pd.DataFrame({"phenotype_id": rows["trait"], "variant_id": _ids(rows)})
        for end in ("start", "end"):
            distances = rows["pos"] - self.units[end].reindex(rows["trait"]).to_numpy()
            found[f"{end}_distance"] = distances.astype(np.int32)
        return found.assign(
            af=rows["eaf"].astype(np.float32),
            ma_samples=rows["minor_samples"].astype(np.int32),
            ma_count=rows["minor_copies"].astype(np.int32),
            pval_nominal=10 ** -rows["neg_log10_p"],
            slope=rows["beta"].astype(np.float32),
            slope_se=rows["se"].astype(np.float32),
        )

    def _signals(self, rows: pd.DataFrame) -> pd.DataFrame:
        tests, units = self._tests(rows), self.units.reindex(rows["trait"]).set_axis(rows.index)
        t, fitted = rows["beta"] / rows["se"], rows["beta_df"].to_numpy()
        strengths = (t.abs() / np.sqrt(t * t + rows["df"])).to_numpy()
        found = tests[["phenotype_id"]].assign(
            num_var=units["n_variants"].astype(int),
            beta_shape1=rows["beta_shape1"],
            beta_shape2=rows["beta_shape2"],
            true_df=fitted,
            pval_true_df=nominal_p(strengths, fitted),
        )
        first = ["variant_id", "start_distance", "end_distance", "ma_samples", "ma_count"]
        found = found.join(tests[[*first, "af", "pval_nominal", "slope", "slope_se"]])
        found = found.assign(pval_perm=rows["counted_p"], pval_beta=rows["permutation_p"])
        if not self.has_groups:
            return found
        sizes = units["group_size"].fillna(1).astype(int)
        return found.assign(group_id=units["group"], group_size=sizes)


def _finished(layout: CisLayout, outdated: bool) -> dict[str, Any]:
    if not layout.cis_run.is_file():
        raise InputError(
            f"{layout.root} holds no finished cis run, which the tensorqtl format needs. Check the "
            "path, or add a `cis` section to the config and run it."
        )
    if is_outdated(layout.root, "cis/") and not outdated:
        raise InputError(
            f"{layout.outdated} says that an earlier config made {layout.cis}. Run that config "
            "again, or export it on purpose with --outdated."
        )
    run = read_json(layout.cis_run)
    if run["format_version"] > FORMAT_VERSION or "storey" not in run:
        raise InputError(f"Another release of manygwas made {layout.cis}. Run its config again.")
    return run


def _ids(rows: pd.DataFrame) -> pd.Series:
    """Its tables have no other label of a variant."""
    labels = pa.Table.from_pandas(rows[list(LABELS)], pa.schema(map(PAIRS.field, LABELS)))
    return ids_of(labels).to_pandas().set_axis(rows.index)


def _text(frame: pd.DataFrame, path: Path) -> None:
    write_tsv(path, [pa.Table.from_pandas(frame, preserve_index=False)], for_programs=True)


def _parquet(frames: Iterator[pd.DataFrame], path: Path) -> None:
    """The first frame gives the columns."""
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    schema = pa.schema(
        one.with_type(pa.string()) if one.name.endswith("_id") else one for one in first.schema
    )
    write_parquet(path, (table.cast(schema) for table in chain([first], tables)), schema)
