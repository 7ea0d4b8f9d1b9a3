"""A meta-analysis's share of the lines that end a run."""

from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.scan.summary import count_line, hits_line
from manygwas.config import Config
from manygwas.steps.layout import Layout
from manygwas.system.files import read_json


def summary(folders: Layout, config: Config) -> tuple[list[str], list[str]]:
    layout, settings = MetaLayout.of(folders), config.section(Meta)
    qc = read_json(layout.qc)
    shared = (
        f"{one['study']} shares {one['shared']:,} of {one['variants']:,} variants"
        for one in qc["studies"]
    )
    lines = [
        f"  {'studies':<11}{'; '.join(shared)}",
        count_line("traits", qc["traits"], "combined"),
        count_line("variants", qc["variants"], "combined"),
        hits_line(qc, config.scan.hit_p),
    ]
    if settings.discovery:
        with layout.replication.open("rb") as stream:
            verdicts = [line.endswith(b"\ttrue\ttested\n") for line in stream][1:]
        lines.append(
            f"  {'replicated':<11}{sum(verdicts):,} of {len(verdicts):,} associations of "
            f"{settings.discovery}; see {layout.replication}"
        )
    return lines, qc["warnings"]
