"""Where the prepared data lie. All that is about individuals is in the private folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from manygwas.analyses.prepare.records import Aligned, Matrices, Prepared, Relatives
from manygwas.steps.layout import Layout
from manygwas.system.files import Place, read_json

if TYPE_CHECKING:  # the Snakefile needs none of these, nor their libraries
    from manygwas.analyses.prepare.prepared import PreparedCohort
    from manygwas.cohort.aligned import AlignedSamples
    from manygwas.genotypes.index import IndexedFile
    from manygwas.tables.ids import SampleIds


class PrepareLayout(Layout):
    index = Place("index/index.json", "private")
    matrix_index = Place("index/mixed", "private")  # the folder that indexes `mixed.genotypes`
    aligned = Place("aligned/aligned.json", "private")
    pair_search = Place("records/plans/relatives.json", "private")
    relatives = Place("kinship/relatives.json", "private")
    prep = Place("prepared/prep.json", "private")
    # By a trait's place in the tables: the number that it has in the store.
    trait_numbers = Place("prepared/numbers.npy", "private")
    inflation = Place("inflation/inflation.json")
    relationship = Place("relationship/relationship.json", "private")

    def sample_list(self, number: int) -> Path:
        return self.aligned.with_name(f"list{number}.npz")

    def files(self) -> list["IndexedFile"]:
        from manygwas.genotypes.index import read_index

        return read_index(self.index.parent)

    def alignment(self) -> Aligned:
        return read_json(self.aligned, Aligned)

    def lists(self) -> list["AlignedSamples"]:
        from manygwas.cohort.aligned import AlignedSamples

        numbers = range(len(self.alignment().lists))
        return [AlignedSamples.load(self.sample_list(number)) for number in numbers]

    def everyone(self) -> "SampleIds":
        """The samples of all lists, each once."""
        from manygwas.cohort.aligned import union

        return union(self.lists())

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
