import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from manygwas.analyses.strata.folders import META, with_values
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
    run = Run(with_values(parse_config(*given_config(options))))
    _, flags = parsed(snakemake_arguments(options.flags))
    has_faults = False
    with tempfile.TemporaryDirectory(prefix="manygwas-check-") as scratch:
        for one in (run, *run.inner):
            if one is not run:
                print(f"\n{one.title}")
            if one.name == META:
                print("Not checked: it is planned from the strata's results.")
                continue
            check = Check(one, flags)
            print("\n".join(check.lines(Path(scratch), options.seconds)), flush=True)
            for cause in check.causes.messages:
                print(f"Error: {one.placed(cause)}", file=sys.stderr)
            has_faults |= bool(check.causes.messages)
            if has_faults and one is run:  # each stratum would repeat them
                break
    return int(has_faults)
