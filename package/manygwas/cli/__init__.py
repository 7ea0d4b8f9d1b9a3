"""The `manygwas` command."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from manygwas import __version__
from manygwas.errors import InputError
from manygwas.project import init_project

EXPORT_FORMATS = ("gwas-ssf", "plink2", "regenie", "ldsc")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, others = parser.parse_known_args(arguments)
    try:
        if options.command == "run":
            from manygwas.cli.run import launch

            return launch(options, others)
        if others:
            parser.error(f"unrecognized arguments: {' '.join(others)}")
        if options.command == "status":
            from manygwas.pipeline.status import status_report

            print(status_report(options.folder))
            return 0
        if options.command == "export":
            return _export(options)
        if options.command == "query":
            if not (options.variant or options.region or options.variants or options.regions):
                parser.error("query needs --variant, --region, --variants or --regions")
            return _query(options)
        init_project(options.folder, options.example)
        step = "" if options.example else "edit config/config.yaml, then "
        print(f"Wrote {options.folder}. In that folder, {step}run: manygwas run")
        return 0
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _export(options: argparse.Namespace) -> int:
    from manygwas.store.export import export_results

    with _messages():
        export_results(
            options.folder, options.format, options.output, options.traits, options.genome_build
        )
    return 0


def _query(options: argparse.Namespace) -> int:
    from manygwas.store.query import query_results
    from manygwas.tables.tsv import write_rows

    with _messages():
        table = query_results(
            options.folder,
            options.variant,
            options.region,
            options.variants,
            options.regions,
            options.traits,
        )
    try:
        write_rows(sys.stdout.buffer, [table])
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # A reader such as `head` has all it wants. Python would flush again on exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


@contextmanager
def _messages() -> Iterator[None]:
    """Show the package's log lines on standard error."""
    logger, handler = logging.getLogger("manygwas"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _text(argument: str) -> str:
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError(f"{argument!a} is not valid UTF-8") from None
    return argument


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="manygwas",
        description="Exact genome-wide association for thousands of traits at once.",
    )
    parser.add_argument("--version", action="version", version=f"manygwas {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    init = commands.add_parser("init", help="write a project folder")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument("--example", action="store_true", help="add a simulated cohort")

    status = commands.add_parser("status", help="show which shards are done, running and failed")
    status.add_argument("folder", type=Path, metavar="RESULTS")

    export = commands.add_parser("export", help="write each trait's tests in another tool's format")
    export.add_argument("--format", required=True, choices=EXPORT_FORMATS)
    export.add_argument(
        "--output", required=True, type=Path, metavar="DIR", help="the folder to write to"
    )
    export.add_argument(
        "--genome-build",
        choices=("GRCh37", "GRCh38"),
        help="for gwas-ssf, where the run's config has no genome_build",
    )

    query = commands.add_parser(
        "query",
        help="print the tests of variants and regions as a TSV",
        description="Prints the tests of all that the flags name. Each flag may be repeated.",
    )
    for flag, kind, metavar, about in (
        ("--variant", _text, "ID", "an ID in the genotype files"),
        ("--region", _text, "CHR:A-B", "both ends included, as in 2:1,000-5,000"),
        ("--variants", Path, "FILE", "a list of IDs"),
        ("--regions", Path, "FILE", "a table with chrom, start and end, or a .bed"),
    ):
        query.add_argument(
            flag, action="append", default=[], type=kind, metavar=metavar, help=about
        )
    for reader in (export, query):
        reader.add_argument("folder", type=Path, metavar="RESULTS")
        reader.add_argument(
            "--trait",
            action="append",
            default=[],
            dest="traits",
            type=_text,
            metavar="T",
            help="a trait or a glob; may be repeated (default: every tested trait)",
        )

    run = commands.add_parser(
        "run",
        help="run the workflow",
        usage="%(prog)s [CONFIG] [snakemake flags]\n"
        "       %(prog)s --genotypes G --phenotypes Y [--covariates C] --output DIR",
        description="Runs CONFIG (by default config/config.yaml) on all cores. Other flags go to "
        "Snakemake. Exits with 0 only when every result is complete.",
        allow_abbrev=False,
    )
    run.add_argument("--genotypes", metavar="G", help="a genotype file or a {chrom} pattern")
    run.add_argument("--phenotypes", metavar="Y", help="a table of traits")
    run.add_argument("--covariates", metavar="C", help="a table of covariates")
    run.add_argument("--output", metavar="DIR", help="the results folder")
    # Snakemake's flags that change what the config says, and so are needed here too.
    run.add_argument("--configfile", help=argparse.SUPPRESS)
    run.add_argument("--config", "-C", nargs="+", help=argparse.SUPPRESS)
    run.add_argument("--directory", "-d", help=argparse.SUPPRESS)
    return parser
