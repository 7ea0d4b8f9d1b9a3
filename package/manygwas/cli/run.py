"""Check the config, start Snakemake on the bundled workflow, and report."""

import argparse
import gc
import os
import re
import sys
import tempfile
from pathlib import Path

import yaml

from manygwas.analyses.strata.folders import with_values
from manygwas.cli.launching import define_config, given_config, parsed, snakemake_arguments
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.reporting import summary
from manygwas.pipeline.run import INCOMPLETE, Run, require_no_driver
from manygwas.pipeline.workflow import QUIET_VARIABLE
from manygwas.system.files import atomic

LOOKING = re.compile(
    r"dryrun|lint|list_.*|(d3)?dag|(rule|file)graph|(detailed_)?summary|unlock|report|cleanup_[ms].*"
    r"|conda_(create|cleanup)_envs.*|delete_.*|print_compilation"
)


def define(parser: argparse.ArgumentParser) -> None:
    parser.usage = """%(prog)s [CONFIG] [snakemake flags]
       %(prog)s --genotypes G --phenotypes Y [--covariates C] --output DIR"""
    parser.description = (
        "Runs CONFIG (by default config/config.yaml) on all cores. Other flags go to Snakemake. "
        "Exits with 0 only when every result is complete."
    )
    define_config(parser)


def main(options: argparse.Namespace) -> int:
    gc.set_threshold(100_000)  # importing Snakemake would set off collection after collection
    given, origin = given_config(options)
    run = Run(with_values(parse_config(given, origin)))
    arguments = snakemake_arguments(options.flags)
    if not options.flags:  # each job reports for itself, in a line or two
        arguments += ["--quiet", "rules", "host"]
    parser, flags = parsed(arguments)
    if not (looks := _only_looks(flags)):
        require_no_driver(run.layout)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(origin)
        if options.genotypes or options.output or options.config:
            # Jobs on a cluster read it too.
            path = (Path(scratch) if looks else run.layout.records) / "config.yaml"
            with atomic(path) as private:
                private.write_text(yaml.safe_dump(given), encoding="utf-8")
        flags.configfile = [path]
        status = _snakemake(parser, flags)
    if status != 0:
        for message in run.failures(run.started):
            print(f"Error: {message}", file=sys.stderr)
    elif looks:
        return 0
    elif run.end():
        print(summary(run.layout, run.config))
    else:
        print(f"{run.layout.root} {INCOMPLETE}", file=sys.stderr)
        return 1
    return status


def _only_looks(flags: argparse.Namespace) -> bool:
    """Whether Snakemake's flags ask for a dry run, a listing or upkeep, and not for jobs."""
    asked = vars(flags)
    return asked["executor"] == "dryrun" or any(
        asked[key] for key in filter(LOOKING.fullmatch, asked)
    )


def _snakemake(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> int:
    """In this process, so that ending this one cannot leave a driver running."""
    from snakemake.cli import args_to_api
    from snakemake.exceptions import print_exception

    os.environ[QUIET_VARIABLE] = "1"
    try:
        return int(not args_to_api(flags, parser))
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except Exception as error:
        print_exception(error)
        return 1
