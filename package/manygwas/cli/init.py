from argparse import ArgumentParser, Namespace
from pathlib import Path

from manygwas.project import init_project


def define(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--example", action="store_true", help="add a simulated cohort")


def main(options: Namespace) -> None:
    init_project(options.folder, options.example)
    step = "" if options.example else "edit config/config.yaml, then "
    print(f"Wrote {options.folder}. In that folder, {step}run: manygwas run")
