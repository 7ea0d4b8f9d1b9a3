# Snakemake adds these to any profile. A run holds its own lock, which a killed run frees, and no
# file takes its place before it is whole.
nolock: true
ignore-incomplete: true
keep-going: true
# The default starts a solver whenever a job ends, to free temporary files early. There are none.
scheduler: greedy
