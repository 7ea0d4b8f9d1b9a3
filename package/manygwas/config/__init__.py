"""The config's shared types, and loading it."""

from manygwas.config.study import Config, Covariates, Phenotypes, Samples, TableSection, Variants
from manygwas.config.types import Addition, Section

__all__ = [
    "Addition",
    "Config",
    "Covariates",
    "Phenotypes",
    "Samples",
    "Section",
    "TableSection",
    "Variants",
]
