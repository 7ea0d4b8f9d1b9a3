from argparse import ArgumentParser, Namespace
from pathlib import Path

from manygwas.pipeline.status import status_report


def define(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RESULTS")


def main(options: Namespace) -> None:
    print(status_report(options.folder))
