"""The files that a config names. The Snakefile loads this, so it stays light."""

from pathlib import Path

from manygwas.analyses.meta.config import Meta
from manygwas.config import Config
from manygwas.errors import Causes, InputError
from manygwas.steps.layout import Layout
from manygwas.store.outdated import is_outdated
from manygwas.sumstats.config import Sumstats, is_remote
from manygwas.sumstats.studies import files_of, read_manifest, study_files


def folders(config: Config) -> dict[str, Path]:
    """The studies that are results folders, which other rules may be still to make."""
    paths = {name: Path(path) for name, path in config.section(Meta).studies.items()}
    return {name: path for name, path in paths.items() if not path.is_file()}


def manifests(config: Config) -> dict[str, Path]:
    paths = config.section(Meta).studies.items()
    return {name: Path(path) for name, path in paths if Path(path).is_file()}


def finished_records(config: Config) -> list[str]:
    """A study can become outdated with no change in its run.json, so every start looks."""
    records = []
    with Causes() as causes:
        for name, folder in folders(config).items():
            records.append(str(record := Layout(folder, folder).run))
            if not record.is_file():
                problem = "holds no finished run" if folder.is_dir() else "does not exist"
                causes.add(
                    f"meta.studies.{name}: {folder} {problem}. Give the `output` of a finished "
                    "scan, or a manifest of outside files."
                )
            elif is_outdated(folder):
                causes.add(
                    f"meta.studies.{name}: the scan in {folder} is outdated, as its OUTDATED.txt "
                    "says. Run the scan's own config again, or remove the study."
                )
    return records


def listed_traits(manifest: Path) -> dict[str, Sumstats]:
    traits: dict[str, Sumstats] = {}
    with Causes() as causes:
        for place, name, entry in read_manifest(manifest):
            if name in traits:
                causes.add(f"{place}: there is another trait named '{name}'. Rename one.")
            for pattern in (one for one in entry.path if not is_remote(one)):
                with causes.gather():
                    files_of(pattern, place)
            traits[name] = entry
    if not traits:
        raise InputError(f"{manifest} lists no trait. Give it a row for each, with its path.")
    return traits


def outside_files(config: Config) -> list[str | Path]:
    listed = (one for path in manifests(config).values() for one in listed_traits(path).values())
    return [*manifests(config).values(), *(path for one in listed for path in study_files(one))]


def discovery_clumps(config: Config) -> list[Path]:
    """The discovery study's own, if it has them."""
    folder = folders(config).get(config.section(Meta).discovery or "")
    return [path] if folder and (path := folder / "clumps.tsv.gz").is_file() else []
