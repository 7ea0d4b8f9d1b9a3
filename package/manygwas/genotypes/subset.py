"""The wanted samples of a file, in the form that the compiled decoders take."""

import numpy as np

STEP = 16  # as in reading.h


def copy_steps(positions: np.ndarray, in_file: int) -> np.ndarray | None:
    """(steps, 2): the first place and the length of each run of up to STEP wanted neighbours.

    None if every sample is wanted.
    """
    if positions[-1] >= in_file:
        raise ValueError("a sample beyond the file's last was asked for")
    if len(positions) == in_file:
        return None
    numbers = np.arange(len(positions))
    run_starts = np.maximum.accumulate(numbers * (np.diff(positions, prepend=-1) != 1))
    firsts = np.flatnonzero((numbers - run_starts) % STEP == 0)
    lengths = np.diff(firsts, append=len(positions))
    return np.column_stack([positions[firsts], lengths]).astype(np.int32)
