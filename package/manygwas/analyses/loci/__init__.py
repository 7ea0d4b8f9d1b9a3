"""Loci from the scan's hits, and the report's chapter on both."""
