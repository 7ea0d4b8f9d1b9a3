"""How much of each molecular trait the variants near it explain."""
