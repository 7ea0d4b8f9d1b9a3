"""Check the config, start Snakemake on the bundled workflow, and report."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from manygwas.config.loading import read_config_file
from manygwas.errors import InputError
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.reporting import summary
from manygwas.pipeline.run import Run, require_no_driver
from manygwas.pipeline.workflow import QUIET_VARIABLE
from manygwas.project import PROFILES, bundled
from manygwas.steps.logs import failures
from manygwas.system.files import atomic

DEFAULT_CONFIG = "config/config.yaml"
SETS_CORES = re.compile(r"-[cj]\w*|--(cores|jobs|profile)(=.*)?")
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
    parser.allow_abbrev = False
    parser.set_defaults(flags=[])
    parser.add_argument("--genotypes", metavar="G", help="a genotype file or a {chrom} pattern")
    parser.add_argument("--phenotypes", metavar="Y", help="a table of traits")
    parser.add_argument("--covariates", metavar="C", help="a table of covariates")
    parser.add_argument("--output", metavar="DIR", help="the results folder")
    # Snakemake's flags that change what the config says, and so are needed here too.
    parser.add_argument("--configfile", help=argparse.SUPPRESS)
    parser.add_argument("--config", "-C", nargs="+", help=argparse.SUPPRESS)
    parser.add_argument("--directory", "-d", help=argparse.SUPPRESS)


def main(options: argparse.Namespace) -> int:
    flags = options.flags
    named = options.configfile or _pop_config(flags)
    named = named and str(Path(named).absolute() if options.directory else named)
    if options.directory:
        os.chdir(options.directory)
    given, origin = _given_config(options, named)
    run = Run(parse_config(given, origin))
    arguments = ["--snakefile", str(bundled("workflow/Snakefile"))]
    arguments += ["--workflow-profile", str(bundled("profiles/default"))]
    arguments += map(_with_bundled_profile, ["", *flags], flags)
    if not any(SETS_CORES.fullmatch(flag) for flag in flags):
        arguments += ["--cores", "all"]
    if not flags:  # each job reports for itself, in a line or two
        arguments += ["--quiet", "rules", "host"]
    if not (looks := _only_looks(arguments)):
        require_no_driver(run.layout)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(origin)
        if options.genotypes or options.output or options.config:
            # Jobs on a cluster read it too.
            path = (Path(scratch) if looks else run.layout.records) / "config.yaml"
            with atomic(path) as private:
                private.write_text(yaml.safe_dump(given), encoding="utf-8")
        status = _snakemake(["--configfile", str(path), *arguments])
    if status != 0:
        for message in failures(run.layout, run.started):
            print(f"Error: {message}", file=sys.stderr)
    elif looks:
        return 0
    elif run.end():
        print(summary(run.layout, run.config))
    else:
        print(f"{run.layout.root} is not complete. Run again without a target.", file=sys.stderr)
        return 1
    return status


def _only_looks(arguments: list[str]) -> bool:
    """Whether Snakemake's flags ask for a dry run, a listing or upkeep, and not for jobs."""
    from snakemake.cli import parse_args

    asked = vars(parse_args(arguments)[1])
    return asked["executor"] == "dryrun" or any(
        asked[key] for key in filter(LOOKING.fullmatch, asked)
    )


def _snakemake(arguments: list[str]) -> int:
    """In this process, so that ending this one cannot leave a driver running."""
    from snakemake.cli import main

    os.environ[QUIET_VARIABLE] = "1"
    try:
        main(arguments)
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    return 0


def _with_bundled_profile(before: str, flag: str) -> str:
    """The shipped profiles work in any folder, unless it has its own of that name."""
    name = flag.removeprefix("--profile=")
    is_profile = before == "--profile" or name != flag
    if is_profile and name in PROFILES and not Path(name).exists():
        return flag.removesuffix(name) + str(bundled(f"profiles/{name}"))
    return flag


def _pop_config(flags: list[str]) -> str | None:
    if flags and not flags[0].startswith("-"):
        return flags.pop(0)
    if flags and flags[-1].endswith((".yaml", ".yml")) and not flags[-1].startswith("-"):
        return None if flags[-2].endswith("profile") else flags.pop()
    return None


def _given_config(options: argparse.Namespace, named: str | None) -> tuple[dict[str, Any], str]:
    """The config's content, and where it came from."""
    sections = ("genotypes", "phenotypes", "covariates")
    given: dict[str, Any] = {
        section: {"path": path} for section in sections if (path := getattr(options, section))
    }
    if given and (named or not (options.genotypes and options.phenotypes)):
        raise InputError("Give either a config, or both --genotypes and --phenotypes.")
    origin = "The command line" if given else named or DEFAULT_CONFIG
    given = given or read_config_file(Path(origin))
    if options.config:
        from snakemake.cli import parse_config as parse_overrides
        from snakemake.utils import update_config

        try:
            update_config(given, parse_overrides(options.config))
        except ValueError as error:
            raise InputError(f"--config: {error}") from None
    if options.output:
        given["output"] = options.output
    return given, origin
