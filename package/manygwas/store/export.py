"""`manygwas export`: a file for each trait, in another tool's format."""

import datetime
import hashlib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from manygwas.errors import InputError
from manygwas.store.export_formats import FORMATS, Format, Scan
from manygwas.store.export_record import ExportRecord
from manygwas.store.gains import ExportGains, require_counted
from manygwas.store.pieces import Pieces
from manygwas.store.reader import open_results
from manygwas.system.progress import Progress
from manygwas.tables.tsv import write_tsv

logger = logging.getLogger(__name__)

FILE_TABLE = "trait_files.tsv"
RUN_FOLDERS = ("store", "shards", "tasks", "records", "logs", "figures", "plots")
METADATA = "-meta.yaml"
# Short enough that the private name of a file fits in 255 bytes.
ORDINARY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,179}")
WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)")


def export_results(
    folder: Path,
    format_name: str,
    output: Path,
    traits: Sequence[str] | None = None,
    genome_build: str | None = None,
    outdated: bool = False,
) -> None:
    results, form = open_results(folder, outdated), FORMATS[format_name]
    run, stems = results.run, file_stems(results.traits)
    config = run["config"]
    if config["scan"].get("store") == "hits":
        raise InputError(
            f"{folder} was run with scan.store: hits, so it holds only the hits, and an export "
            "needs every test. Run it again with scan.store: full or compact; the hits themselves "
            "are in results.tsv.gz."
        )
    build = _genome_build(folder, config, genome_build) if format_name == "gwas-ssf" else None
    chosen = results._matching(traits) if traits else stems
    paths = {name: output / (stems[name] + form.suffix) for name in chosen}
    replaced = [*paths.values(), *map(_metadata_of, paths.values()), output / FILE_TABLE]
    check_output(output, replaced, run)
    record = ExportRecord(output)
    record.require_own(replaced)
    needs_gains = format_name == "ldsc" and config["scan"].get("model") == "mixed"
    gains = ExportGains(folder, run) if needs_gains else None
    if format_name == "ldsc" and results.studies:
        require_counted(run)
    output.mkdir(parents=True, exist_ok=True)

    autosomes, interaction = config["genotypes"]["autosomes"], config["scan"].get("interaction")
    logger.info(f"Exporting {_counted(len(paths), 'trait')} as {format_name}")
    progress, totals, rows = Progress("traits", len(paths)), Counter[str](), 0
    pieces, results._keeps_labels = Pieces(results, form.order), len(paths) > 1
    try:
        for name, path in paths.items():
            notes, cases = Counter[str](), results._cases(name)
            [entry, *_] = results._entries([name]).to_pylist()
            scan = Scan(autosomes, interaction, cases > 0)
            if format_name == "ldsc":
                own, namesakes = gains(name) if gains else None, pieces.namesakes(name)
                scan = replace(scan, gains=own, namesakes=namesakes, gain=entry.get("gain", 1))
            tests = pieces.tests(name)
            with record.writing(path) as private:
                count, size = _write(private, (form.convert(t, scan, notes) for t in tests), form)
                # The metadata comes last, and never describes an earlier file of this name.
                _metadata_of(path).unlink(missing_ok=True)
            if build:
                metadata = _ssf_metadata(
                    path, name, size, build, run, notes, cases, entry.get("unit")
                )
                with record.writing(_metadata_of(path)) as private:
                    private.write_bytes(yaml.safe_dump(metadata, sort_keys=False, encoding="utf-8"))
            totals += notes
            rows += count
            progress.advance(1)
    finally:
        _write_file_table(output, stems, record)

    for note, count in totals.items():
        logger.warning(f"Warning: {_counted(count, 'row')}, over all traits, {note}.")
    if not rows:
        raise InputError(
            f"The {format_name} format can hold none of these tests, so the files in {output} have "
            "only a header. Choose another format, or mend the variants' labels and run again."
        )
    logger.info(
        f"Wrote {_counted(rows, 'row')} of {_counted(len(paths), 'trait')} to {output}. "
        f"{FILE_TABLE} names each trait's file."
    )


def _write(path: Path, tables: Iterable[pa.Table], form: Format) -> tuple[int, int]:
    """Gives the number of rows, and their largest `n` if they have that column."""
    rows = size = 0

    def counted() -> Iterator[pa.Table]:
        nonlocal rows, size
        for table in tables:
            rows += len(table)
            if len(table) and "n" in table.column_names:
                size = max(size, pc.max(table["n"]).as_py())
            yield table

    write_tsv(path, counted(), form.separator, for_programs=True)
    return rows, size


def file_stems(traits: Sequence[str]) -> dict[str, str]:
    """A name for each of a run's traits that is safe and distinct, even where case is ignored."""
    spellings = Counter(name.lower() for name in traits)
    stems = {}
    for name in traits:
        ordinary = ORDINARY.fullmatch(name) and not WINDOWS_DEVICE.match(name)
        if ordinary and spellings[name.lower()] == 1:
            stems[name] = name
            continue
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        readable = re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")[:60] or "trait"
        # No ordinary name holds a tilde.
        stems[name] = f"{readable}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return stems


def _genome_build(folder: Path, config: Mapping[str, Any], given: str | None) -> str:
    if config["genotypes"]["autosomes"] != 22:
        raise InputError(
            f"GWAS-SSF has codes for human chromosomes only, and {folder} was run with "
            f"genotypes.autosomes: {config['genotypes']['autosomes']}. Choose another format."
        )
    recorded = config.get("genome_build")
    if given and recorded and given != recorded:
        raise InputError(
            f"{folder} was run with genome_build: {recorded}, but --genome-build says {given}. An "
            "export does not lift positions over; drop the flag, or correct the config."
        )
    if not (build := given or recorded):
        raise InputError(
            f"GWAS-SSF records the genome build, and {folder} was run without genome_build. "
            "Add --genome-build GRCh37 or --genome-build GRCh38."
        )
    return build


def check_output(output: Path, paths: Iterable[Path], run: Mapping[str, Any]) -> None:
    real = output.resolve()
    if real.exists() and not real.is_dir():
        raise InputError(f"{output} is a file. Give --output a folder.")
    for root in (real, *real.parents):
        is_run = (root / "run.json").is_file() and (root / "store").is_dir()
        if (is_run or (root / ".manygwas").exists()) and (
            real == root or real.relative_to(root).parts[0] in RUN_FOLDERS
        ):
            raise InputError(
                f"{output} holds a run's own files, which an export could overwrite. Give --output "
                f"a folder of its own, such as {root / 'export'}."
            )
    inputs = {Path(name).resolve() for name in run["inputs"]}
    for path in paths:
        if path.resolve() in inputs:
            raise InputError(f"{path} is an input of this run. Give --output another folder.")


def _ssf_metadata(
    path: Path,
    trait: str,
    size: int,
    build: str,
    run: Mapping[str, Any],
    notes: Mapping[str, int],
    cases: int,
    unit: str | None,
) -> dict[str, Any]:
    with path.open("rb") as stream:
        md5 = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
    config = run["config"]
    remarks = [f"{_counted(count, 'row')} {note}." for note, count in notes.items()]
    sample = {"sample_size": size}
    if cases and size:
        sample |= {"case_count": cases, "control_count": size - cases, "case_control_study": True}
        remarks.append("beta is a log odds ratio.")
    if studies := run.get("studies"):
        method = config["meta"]["method"]
        remarks.append(f"Meta-analysis ({method}) of {', '.join(studies)}. Unit of beta: {unit}.")
    if config["scan"]["model"] == "mixed":
        remarks.append("From a mixed model.")
    if config["phenotypes"]["transform"] != "none" and not cases:
        remarks.append(f"Trait transform: {config['phenotypes']['transform']}.")
    if conditions := config["scan"].get("condition"):
        remarks.append(f"Conditioned on {', '.join(conditions)}.")
    if covariate := config["scan"].get("interaction"):
        remarks.append(f"The _int and _joint columns test the interaction with {covariate}.")
        if reference := run.get("interaction", {}).get("reference"):
            remarks.append(f"Its reference category is {reference}.")
    metadata = {
        "author_notes": " ".join(remarks) or None,
        # The run's date, so that every export of it has the same bytes.
        "date_metadata_last_modified": datetime.datetime.fromisoformat(run["finished"]).date(),
        "trait_description": [trait],
        "genome_assembly": build,
        "coordinate_system": "1-based",
        "samples": [sample] if size else None,
        "data_file_name": path.name,
        "file_type": "GWAS-SSF v1.0",
        "data_file_md5sum": md5.hexdigest(),
        "analysis_software": f"manygwas {run['versions']['manygwas']}",
        "is_harmonised": False,
        "is_sorted": True,
    }
    return {key: value for key, value in metadata.items() if value is not None}


def _metadata_of(path: Path) -> Path:
    return path.with_name(path.name + METADATA)


def _write_file_table(output: Path, stems: Mapping[str, str], record: ExportRecord) -> None:
    """Lists the files of earlier exports too, so that a folder can be filled a trait at a time."""
    present = {path.name for path in output.iterdir()} & record.names
    suffixes = sorted({form.suffix for form in FORMATS.values()})
    rows = [
        {"trait": trait, "file": stem + suffix}
        for trait, stem in stems.items()
        for suffix in suffixes
        if stem + suffix in present
    ]
    schema = pa.schema([("trait", pa.string()), ("file", pa.string())])
    with record.writing(output / FILE_TABLE) as private:
        write_tsv(private, [pa.Table.from_pylist(rows, schema)])


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
