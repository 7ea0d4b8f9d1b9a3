"""Trait QC and residualisation for each sample list, one panel of traits at a time."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.cohort.projection import Covariates, orthonormal_basis
from manygwas.cohort.sentinels import check_sentinels
from manygwas.cohort.traits import TESTED
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.files import read_json, write_json
from manygwas.layout import Layout
from manygwas.progress import Progress
from manygwas.results.tsv import write_tsv
from manygwas.scan.panel import Dither, build_panel, panel_traits
from manygwas.scan.prepared import PreparedCohort
from manygwas.tables.spool import Spool

logger = logging.getLogger(__name__)


def prepare_traits(layout: Layout, config: Config) -> None:
    aligned = read_json(layout.aligned)
    names = [name for table in aligned["trait_tables"] for name in table["names"]]
    warnings = list(aligned["warnings"])
    cohorts = []
    for number, entry in enumerate(aligned["lists"]):
        with np.load(layout.aligned.with_name(entry["arrays"])) as saved:
            arrays = dict(saved)
        cohort = PreparedCohort(layout.cohort(number))
        cohorts.append(_prepare(layout, config, cohort, entry, arrays, aligned, warnings))

    if not any(cohort["panels"] for cohort in cohorts):
        reasons = ", ".join(f"{n:,} {why}" for why, n in Counter(cohorts[0]["status"]).items())
        raise InputError(
            f"{', '.join(config.phenotypes.path)}: no trait can be tested ({reasons}). A trait "
            "must vary, have more samples than there are covariates, and not be a covariate "
            "itself: check phenotypes.traits and covariates.columns."
        )
    content = {
        "seed": config.seed,
        "traits": names,
        "traits_not_selected": aligned["traits_not_selected"],
        "covariates_not_selected": aligned["covariates_not_selected"],
        "cohorts": cohorts,
        "cohort_of_file": aligned["list_of_file"],
        "warnings": list(dict.fromkeys(warnings)),
        "digests": aligned["digests"],
    }
    write_json(layout.prep, content)


def _prepare(
    layout: Layout,
    config: Config,
    cohort: PreparedCohort,
    entry: dict[str, Any],
    arrays: dict[str, np.ndarray],
    aligned: dict[str, Any],
    warnings: list[str],
) -> dict[str, Any]:
    positions, ids = arrays["positions"], arrays["ids"]
    basis, verdicts = orthonormal_basis(arrays["design"])
    covariates = Covariates(arrays["design"][np.array(verdicts, str) == "kept"], basis)
    cohort.save(positions, covariates)
    samples = pa.table({"FID": arrays["families"], "IID": ids})
    write_tsv(cohort.folder / "samples.tsv", [samples])

    traits = sum(len(table["names"]) for table in aligned["trait_tables"])
    width = panel_traits(len(ids), len(basis), bool((arrays["values_held"] == traits).all()))
    dither, progress = Dither.of(config.seed, positions), Progress("traits prepared", traits)
    status: list[str] = []
    counts: list[int] = []
    panels: list[dict[str, int]] = []
    with cohort.residuals.open("wb") as stream:
        header = {"descr": "<f8", "fortran_order": True, "shape": (len(ids), traits)}
        np.lib.format.write_array_header_1_0(stream, header)
        blocks = _blocks(
            layout.aligned.parent, aligned["trait_tables"], arrays["trait_rows"], width
        )
        for path, names, values in blocks:
            warnings += check_sentinels(
                values,
                "phenotypes",
                config.phenotypes.real_values,
                lambda row, sample, path=path, names=names: (  # type: ignore[misc]
                    f"{path}, trait '{names[row]}', sample '{ids[sample]}'"
                ),
            )
            counts += (len(ids) - np.isnan(values).sum(axis=1)).tolist()
            panel, found = build_panel(values, len(status), covariates, dither)
            status += found
            stream.write(values.data)
            if panel is not None:
                panel.save(cohort.panel(len(panels)))
                panels.append(panel.sizes(len(ids)))
            progress.advance(len(values))
    logger.info(f"{status.count(TESTED):,} of {traits:,} traits can be tested")

    columns = [
        {"covariate": name, "column": column, "status": verdict}
        for (name, column), verdict in zip(entry["covariate_columns"], verdicts, strict=True)
    ]
    report = {key: entry[key] for key in ("source", "genotyped", "dropped", "tables")}
    return report | {
        "folder": str(cohort.folder.relative_to(layout.prep.parent)),
        "samples": len(ids),
        "covariates": columns,
        "status": status,
        "n": counts,
        "panels": panels,
    }


def _blocks(
    folder: Path, tables: list[dict[str, Any]], trait_rows: np.ndarray, width: int
) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """A table's path, some of its traits' names, and their values on the aligned samples."""
    for table, rows in zip(tables, trait_rows, strict=True):
        spool, names = Spool(folder / table["spool"], table["pieces"]), table["names"]
        for start in range(0, len(names), width):
            stop = min(len(names), start + width)
            yield table["path"], names[start:stop], spool.read(start, stop, rows)
