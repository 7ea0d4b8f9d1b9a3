rule align_samples:
    """Read the tables and find each genotyped sample in them."""
    input:
        genotypes=RUN.genotype_paths,
        tables=RUN.tables("phenotypes", "covariates", "samples"),
    output:
        aligned=LAYOUT.aligned,
        stamp=RUN.stamp("align"),
    log:
        LAYOUT.logs / "align_samples.log",
    benchmark:
        BENCHMARKS / "align_samples.tsv"
    conda:
        "../../envs/cpu.yaml"
    threads: 4
    resources:
        mem_mb=RUN.table_mem_mb(),
        runtime=120,
    params:
        files=RUN.files,
    script:
        "../scripts/align_samples.py"


rule residualize:
    """Check each trait, free it of the covariates and put it in fixed point."""
    input:
        aligned=rules.align_samples.output.aligned,
    output:
        prep=LAYOUT.prep,
        stamp=RUN.stamp("prepare"),
    log:
        LAYOUT.logs / "residualize.log",
    benchmark:
        BENCHMARKS / "residualize.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=RUN.table_mem_mb(),
        runtime=120,
    script:
        "../scripts/residualize.py"
