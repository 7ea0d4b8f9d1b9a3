"""Chromosome X with no sex covariate, and traits that differ between the sexes."""

import numpy as np
import pandas as pd

from nulls import assert_calibrated, every_p, null_calls, size
from studies import Study

SAMPLES, VARIANTS, SKEW = 2000, 2000, 1


def test_x_is_calibrated(tmp_path):
    rounds = -(-size(100_000) // 1_000_000)
    traits, found = size(100_000) // (rounds * VARIANTS) * 5 // 4, []
    for seed in range(rounds):
        study = Study(tmp_path, SAMPLES, 4, seed=seed)
        random, male = study.random, np.arange(SAMPLES) % 5 == 0
        calls = null_calls(random, SAMPLES, VARIANTS)
        calls[male] = 2 * (random.random((male.sum(), VARIANTS)) < calls[male] / 2)
        study.genotypes = calls.astype(np.float32)
        study.variants = [("X", f"v{n}", n + 1, "A", "C") for n in range(VARIANTS)]
        study.sexes = None if seed % 2 else 2 - male  # every other round infers it
        values = random.normal(size=(SAMPLES, traits))
        values[:, ::5] = np.exp(SKEW * values[:, ::5])
        values += 3 * male[:, None]
        values[:, ::4][random.random(values[:, ::4].shape) < 0.2] = np.nan
        study.traits = pd.DataFrame(values.round(5)).add_prefix("y")
        found.append(every_p(study.run(), ["X"]))
    assert_calibrated("X with no sex covariate", np.concatenate(found))
