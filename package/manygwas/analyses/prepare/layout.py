"""Where the prepared data lie. All that is about individuals is in the private folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from manygwas.analyses.prepare.records import Aligned, Matrices, Prepared, Relatives
from manygwas.steps.layout import Layout
from manygwas.system.files import read_json

if TYPE_CHECKING:  # the Snakefile needs none of these, nor their libraries
    from manygwas.analyses.prepare.prepared import PreparedCohort
    from manygwas.cohort.aligned import AlignedSamples
    from manygwas.genotypes.index import IndexedFile


class PrepareLayout(Layout):
    @property
    def index(self) -> Path:
        return self.private / "index" / "index.json"

    @property
    def matrix_index(self) -> Path:
        """The folder that indexes `mixed.genotypes`."""
        return self.private / "index" / "mixed"

    @property
    def aligned(self) -> Path:
        return self.private / "aligned" / "aligned.json"

    def sample_list(self, number: int) -> Path:
        return self.aligned.with_name(f"list{number}.npz")

    @property
    def relatives(self) -> Path:
        return self.private / "kinship" / "relatives.json"

    @property
    def prep(self) -> Path:
        return self.private / "prepared" / "prep.json"

    @property
    def trait_numbers(self) -> Path:
        """By a trait's place in the tables: the number that it has in the store."""
        return self.prep.with_name("numbers.npy")

    @property
    def inflation(self) -> Path:
        return self.root / "inflation" / "inflation.json"

    @property
    def relationship(self) -> Path:
        return self.private / "relationship" / "relationship.json"

    def files(self) -> list["IndexedFile"]:
        from manygwas.genotypes.index import read_index

        return read_index(self.index.parent)

    def alignment(self) -> Aligned:
        return read_json(self.aligned, Aligned)

    def lists(self) -> list["AlignedSamples"]:
        from manygwas.cohort.aligned import AlignedSamples

        numbers = range(len(self.alignment().lists))
        return [AlignedSamples.load(self.sample_list(number)) for number in numbers]

    def related(self) -> Relatives:
        return read_json(self.relatives, Relatives)

    def prepared(self) -> Prepared:
        return read_json(self.prep, Prepared)

    def matrices(self) -> Matrices:
        return read_json(self.relationship, Matrices)

    def cohort(self, number: int) -> "PreparedCohort":
        """Most runs have only the first."""
        from manygwas.analyses.prepare.prepared import PreparedCohort

        return PreparedCohort(self.prep.parent / (f"cohort{number + 1}" if number else ""))
