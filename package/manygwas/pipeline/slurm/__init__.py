"""Running under Slurm: what its nodes can give, what it says, and what to do about it."""
