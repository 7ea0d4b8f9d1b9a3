"""The cross-trait steps, and what each depends on. The Snakefile loads this, so it stays light."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from manygwas.analyses.cross_trait.config import CrossTrait, Sumstats
from manygwas.analysis import Analysis
from manygwas.config import Config
from manygwas.errors import Causes, InputError
from manygwas.genotypes.files import FORMATS, GenotypeFile, find_other_genotypes, require_file
from manygwas.layout import Layout
from manygwas.steps.provenance import code_digest
from manygwas.sumstats.sources import (
    files_of,
    gap_error,
    gaps_of,
    named_sources,
    numbered,
    source_key,
)
from manygwas.system.files import digest_of, fingerprint

NAME = "cross_trait"
BATCH_TRAITS = 16  # outside files that one job harmonises


class CrossTraitTasks(Analysis):
    def __init__(self, config: Config, scan: Mapping[str, Any]) -> None:
        """`scan` has the settings of the scan's stages."""
        given, layout = settings_of(config), Layout(Path(config.output))
        self.warnings: list[str] = []
        self.panels: list[list[GenotypeFile]] = []
        with Causes() as causes:
            wanted = given.chromosomes or list(range(1, config.genotypes.autosomes + 1))
            if given.ld_scores:
                with causes.gather():
                    scored = {by_number(path) for path in score_files(Path(given.ld_scores))}
                    wanted = [number for number in wanted if number in scored]
            for patterns in given.panels.values():
                with causes.gather():
                    files, warnings = find_panel(patterns, wanted, config)
                    self.panels.append(files)
                    # They are a rule's parameters, in which Snakemake takes braces for wildcards.
                    self.warnings += [re.sub(r"{chrom}|[{}]", "*", text) for text in warnings]
            if config.correlates_scan and config.is_mixed and not config.mixed.loco:
                causes.add(
                    "With `mixed.loco: false` the model takes each variant's own signal for "
                    "background, and its tests give an h2 near 0. Set `mixed.loco: true`, or leave "
                    "the scan's traits out with `cross_trait.traits: []`."
                )
            self.sources = named_sources(given, wanted)
        self.batches = batches(self.sources)

        inputs = [path for source in self.sources.values() for path in source.path]

        def seen(key: str, path: object) -> list[Any]:
            paths = files_of(path, f"cross_trait.{key}") if isinstance(path, str) else []
            inputs.extend(paths)
            return [path, [fingerprint(Path(one)) for one in paths]]

        parts = [str(path) for files in self.panels for file in files for path in file.parts]
        genotypes = [seen("reference", path) for path in parts]
        reading = config.genotypes.autosomes, config.genotypes.reader
        index: list[Any] = [code_digest(), list(given.panels.items()), genotypes, reading]
        index += [seen("reference_samples", given.reference_samples), given.chromosomes]
        index += [given.reference_samples and config.samples.lookalike_ids]
        index += [given.window_bp, given.window_cm, given.window_snps, given.uses("popcorn")]
        ld: list[Any] = [index, seen("annotations", given.annotations), given.popcorn.effects]
        if given.uses("sumher"):
            ld += [given.sumher.alpha, seen("sumher.thin", given.sumher.thin)]
        scores = [ld, seen("regression_variants", given.regression_variants)]
        if given.ld_scores:
            inputs.append(given.ld_scores)
            scores += [[[str(p), fingerprint(p)] for p in score_files(Path(given.ld_scores))]]
        sources = [
            [name, source_key(source, given, config.genome_build), source.population]
            for name, source in self.sources.items()
        ]
        prevalence = [source.prevalence for source in self.sources.values()]  # in the records too
        outside = [scores, digest_of([sources, prevalence]), given.catalogue, given.skip_faulty]
        own = [scores, scan["plan"], given.traits, given.min_info, given.min_maf]
        last: list[Any] = [outside, config.correlates_scan and own, self._catalogued(given)]
        last += [given.model_dump(), config.seed]
        last += [seen("lava.loci", given.lava.loci), seen("lava.overlap", given.lava.overlap)]
        settings = {"index": index, "ld": ld, "scores": scores, "outside": outside, "own": own}
        settings |= dict.fromkeys(("plan", "h2", "rg", "batched", "lava", "merge"), last)
        super().__init__(NAME, layout, settings, inputs)

    def _catalogued(self, given: CrossTrait) -> list[Any]:
        """The traits of a lasting catalogue that this run's own jobs will not change."""
        ours = {record_name(name) for name in self.sources}
        records = sorted(Path(given.catalogue).glob("*/*.json")) if given.catalogue else []
        return [[path.name, fingerprint(path)] for path in records if path.name not in ours]


def settings_of(config: Config) -> CrossTrait:
    assert config.cross_trait is not None
    return config.cross_trait


def find_panel(
    patterns: list[str], wanted: list[int], config: Config
) -> tuple[list[GenotypeFile], list[str]]:
    key = "cross_trait.reference"
    wanted = wanted if len(patterns) == 1 else []  # in a list, one item may fill another's gap
    paths = [path for pattern in patterns for path in _without_gaps(pattern, wanted, key)]
    return find_other_genotypes(paths, config.genotypes.reader, key)


def _without_gaps(pattern: str, wanted: list[int], key: str) -> list[str]:
    """The pattern, or its files if it skips only chromosomes that are not wanted."""
    endings = [""] if Path(pattern).suffix in FORMATS else FORMATS  # PLINK users give a prefix
    whole = next((pattern + end for end in endings if numbered(pattern + end)), pattern)
    if gaps := gaps_of(whole, wanted):
        raise gap_error(key, whole, gaps)
    found = numbered(whole)
    return files_of(whole, key) if found and len(found) <= found[-1] - found[0] else [pattern]


def batches(sources: Mapping[str, Sumstats]) -> list[dict[str, Sumstats]]:
    items = list(sources.items())
    return [dict(items[top : top + BATCH_TRAITS]) for top in range(0, len(items), BATCH_TRAITS)]


def record_name(trait: str) -> str:
    return f"{digest_of(trait)}.json"


def score_files(folder: Path) -> list[Path]:
    """In ldsc's layout: for each chromosome the scores, and then the count of common variants."""
    scores = [path for path in sorted(folder.glob("*.l2.ldscore*")) if path.name[0] != "."]
    scores = [path for path in scores if by_number(path)]
    if not scores:
        raise InputError(
            f"cross_trait.ld_scores: {folder} is not a folder with files such as 22.l2.ldscore.gz. "
            "Give the folder that holds them."
        )
    files, numbers = [], [by_number(path) for path in scores]
    for path in sorted(scores, key=by_number):
        if numbers.count(by_number(path)) > 1:
            raise InputError(
                f"cross_trait.ld_scores: {path} is one of several files for its chromosome. Give "
                "each set of scores a folder of its own."
            )
        counts = path.with_name(path.name.partition(".l2.")[0] + ".l2.M_5_50")
        require_file(str(counts), "cross_trait.ld_scores")
        files += [path, counts]
    return files


def by_number(path: Path) -> int:
    """The chromosome that ends a file's stem, or 0, as for the 6_old that ldsc's own set has."""
    stem = path.name.partition(".l2.")[0]
    return int(stem[len(stem.rstrip("0123456789")) :] or 0)
