# Runs the workflow on config/config.yaml, or on the file given with --configfile.
include: "workflow/Snakefile"


rule all:
    default_target: True
    input:
        rules.results.input,
