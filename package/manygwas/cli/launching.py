"""What the commands that start from a config share: finding it, and Snakemake's flags."""

import argparse
import io
import os
import re
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from manygwas.config.loading import read_config_file
from manygwas.errors import InputError
from manygwas.project import PROFILES, bundled

DEFAULT_CONFIG = "config/config.yaml"
SETS_CORES = re.compile(r"-[cj]\w*|--(cores|jobs|profile)(=.*)?")


def define_config(parser: argparse.ArgumentParser) -> None:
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


def snakemake_arguments(flags: list[str]) -> list[str]:
    arguments = ["--snakefile", str(bundled("workflow/Snakefile"))]
    arguments += ["--workflow-profile", str(bundled("profiles/default"))]
    arguments += map(_with_bundled_profile, ["", *flags], flags)
    return arguments if any(map(SETS_CORES.fullmatch, flags)) else [*arguments, "--cores", "all"]


def parsed(arguments: list[str]) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    """Snakemake's parser, and its flags with what the profile adds."""
    from snakemake.cli import parse_args

    try:
        with redirect_stderr(said := io.StringIO()):  # it announces the profiles
            return parse_args(arguments)
    except SystemExit:
        print(said.getvalue(), end="", file=sys.stderr)
        raise
    except ValueError as error:
        raise InputError(str(error)) from None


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


def given_config(options: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """The config's content, and where it came from. Enters the working directory."""
    named = options.configfile or _pop_config(options.flags)
    if options.directory:
        named = named and str(Path(named).absolute())
        os.chdir(options.directory)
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
