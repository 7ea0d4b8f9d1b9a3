"""Outside summary statistics: formats, harmonising, downloads and the catalogue."""
