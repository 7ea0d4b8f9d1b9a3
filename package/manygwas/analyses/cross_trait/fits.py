"""A trait's own LD score regression, which its record keeps for every later run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from manygwas.analyses.cross_trait.ldsc import Heritability
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.analyses.cross_trait.regression import MIN_SNPS, OK, TOO_FEW, Row
from manygwas.analyses.cross_trait.steps import H2
from manygwas.sumstats.catalogue import Record, Trait
from manygwas.system.files import digest_of


@dataclass(frozen=True)
class Fitted:
    row: Row  # of heritability.tsv
    # Of one step, for the weights of the batched estimator.
    h2: float = 0.0
    intercept: float = 1.0


class Fitter:
    def __init__(self, reference: Reference, free_intercept: bool) -> None:
        self.scores = reference.column("L2").astype(np.float32)
        self.common, self.free_intercept = reference.about.M, free_intercept
        self._digest = hashlib.sha256(self.scores.data).hexdigest()

    def fitted(self, trait: Trait, arrays: Mapping[str, np.ndarray]) -> Fitted:
        if (kept := trait.record.fit).get("key") == self._key(trait):
            return Fitted(**kept["found"])
        z = arrays["z"]
        if (count := int(np.count_nonzero(z == z))) < MIN_SNPS:
            return Fitted({"n_snps": count, "status": TOO_FEW})
        model = Heritability(z, arrays["n"], self.scores, self.common, self.free_intercept)
        row, fit = model.row() | {"n_snps": count, "status": OK}, model.fit(two_step=False)
        return Fitted(row, fit.slope.value, fit.intercept.value)

    def with_fit(self, trait: Trait) -> Record:
        """One under other LD scores stays: runs that share a catalogue must not undo each other."""
        if trait.record.fit.get("version") == H2.version:
            return trait.record
        trait = replace(trait, disputed=())
        found = self.fitted(trait, trait.whole())
        numbers = [one for one in found.row.values() if isinstance(one, float)]
        if not np.isfinite([found.h2, found.intercept, *numbers]).all():  # which JSON cannot hold
            return trait.record
        fit = {"version": H2.version, "key": self._key(trait), "found": vars(found)}
        return replace(trait.record, fit=fit)

    def _key(self, trait: Trait) -> str:
        own = trait.record.checksum, trait.record.n, trait.disputed
        return digest_of([H2.version, self._digest, self.common, self.free_intercept, *own])
