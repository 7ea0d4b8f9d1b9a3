"""How much ancestry and relatives would inflate each trait's tests. It needs no torch."""
