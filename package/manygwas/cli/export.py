from argparse import ArgumentParser, Namespace
from pathlib import Path

from manygwas.cli.reading import define_traits, messages
from manygwas.store.export import export_results
from manygwas.store.export_formats import FORMATS


def define(parser: ArgumentParser) -> None:
    define_traits(parser)
    parser.add_argument("--format", required=True, choices=FORMATS)
    parser.add_argument("--output", required=True, type=Path, metavar="DIR", help="where to write")
    about = "for gwas-ssf, where the run's config has no genome_build"
    parser.add_argument("--genome-build", choices=("GRCh37", "GRCh38"), help=about)


def main(given: Namespace) -> None:
    with messages():
        export_results(
            given.folder,
            given.format,
            given.output,
            given.trait,
            given.genome_build,
            given.outdated,
        )
