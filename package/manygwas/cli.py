"""The `manygwas` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from manygwas import __version__
from manygwas.errors import InputError
from manygwas.project import init_project


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, others = parser.parse_known_args(arguments)
    try:
        if options.command == "run":
            from manygwas.launch import launch

            return launch(options, others)
        if others:
            parser.error(f"unrecognized arguments: {' '.join(others)}")
        if options.command == "status":
            from manygwas.status import status_report

            print(status_report(options.folder))
            return 0
        init_project(options.folder, options.example)
        step = "" if options.example else "edit config/config.yaml, then "
        print(f"Wrote {options.folder}. In that folder, {step}run: manygwas run")
        return 0
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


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
