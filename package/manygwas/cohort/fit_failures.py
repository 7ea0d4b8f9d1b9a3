"""The traits whose null model cannot be trusted. They get a status, and no tests."""

from collections.abc import Iterable

from manygwas.errors import a_few

AT_BOUND, NOT_CONVERGED = "null model at upper bound", "null model not converged"
VARYING_RATIO = "variance ratio varies"
# With ratios this far apart, p < 1e-3 comes about 1.3 times as often as is due.
MAX_RATIO_CV = 0.13
CAUSES = {
    AT_BOUND: "are more alike among relatives than the mixed model can describe. Look for "
    "duplicate samples (samples.remove: FILE), too few variants for the relationships "
    "(mixed.genotypes: FILE), or a trait that was measured once a family or derived from genotypes",
    NOT_CONVERGED: "have a null model that did not converge. Look for duplicate samples "
    "(samples.remove: FILE), or covariates that all but decide the trait",
    VARYING_RATIO: "have a variance ratio that differs too much between variants, as in large "
    "families. For exact tests, set mixed.exact_samples: N, with N the number of samples or more",
}


def explained(failures: Iterable[tuple[str, str | None]]) -> list[str]:
    """A sentence for each cause, from traits' names and failures."""
    pairs = list(dict.fromkeys(failures))
    return [
        f"{len(names):,} trait(s) ({a_few(names)}) {cause}."
        for status, cause in CAUSES.items()
        if (names := [name for name, failure in pairs if failure == status])
    ]
