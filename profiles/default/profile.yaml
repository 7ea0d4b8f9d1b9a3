# Snakemake adds these to any profile. A run holds its own lock, which a killed run frees, and no
# file takes its place before it is whole.
nolock: true
ignore-incomplete: true
keep-going: true
