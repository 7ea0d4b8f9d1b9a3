import sys
from argparse import ArgumentParser, Namespace

from manygwas.cli.launching import define_config, given_config, parsed, snakemake_arguments
from manygwas.pipeline.check import Check
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.run import Run


def define(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [CONFIG] [--profile P] [--seconds S] [other flags of `manygwas run`]"
    parser.description = "Queues nothing and changes nothing. Exits with 0 only if all is well."
    define_config(parser)
    about = "the most time that one step is given (default: 15)"
    parser.add_argument("--seconds", type=float, default=15, metavar="S", help=about)


def main(options: Namespace) -> int:
    run = Run(parse_config(*given_config(options)))
    check = Check(run, parsed(snakemake_arguments(options.flags)))
    print("\n".join(check.lines(options.seconds)), flush=True)
    for cause in check.causes.messages:
        print(f"Error: {cause}", file=sys.stderr)
    return int(bool(check.causes.messages))
