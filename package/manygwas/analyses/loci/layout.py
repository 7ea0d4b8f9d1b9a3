"""Where the loci and the report's figures lie."""

from pathlib import Path

from manygwas.analyses.scan.layout import ScanLayout


class LociLayout(ScanLayout):
    @property
    def loci(self) -> Path:
        return self.root / "loci.tsv"

    @property
    def clumps(self) -> Path:
        return self.root / "clumps.tsv.gz"

    @property
    def figures(self) -> Path:
        return self.root / "figures"
