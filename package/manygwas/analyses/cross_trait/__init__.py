"""Heritability and genetic correlation from summary statistics."""
