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
        mem_mb=growing(RUN.table_mem_mb()),
        runtime=growing(120),
    params:
        files=RUN.files,
    script:
        "../scripts/align_samples.py"


rule find_relatives:
    """Choose which relatives to drop, if any are to be."""
    input:
        aligned=LAYOUT.aligned,
        variants=LAYOUT.index,
        current=[RUN.stamp("align"), RUN.stamp("index")],
    output:
        relatives=LAYOUT.relatives,
        stamp=RUN.stamp("kinship"),
    log:
        LAYOUT.logs / "find_relatives.log",
    benchmark:
        BENCHMARKS / "find_relatives.tsv"
    conda:
        "../../envs/cpu.yaml"
    threads: 4 if RUN.config.samples.unrelated is True else 1
    resources:
        mem_mb=growing(RUN.kinship_mem_mb),
        runtime=growing(480 if RUN.config.samples.unrelated is True else 30),
    script:
        "../scripts/find_relatives.py"


rule residualize:
    """Check each trait, free it of the covariates and put it in fixed point."""
    input:
        aligned=LAYOUT.aligned,
        variants=LAYOUT.index,
        relatives=RUN.stamp("kinship") if RUN.config.samples.unrelated else [],
        current=[RUN.stamp("align"), RUN.stamp("index")],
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
        mem_mb=growing(RUN.prepare_mem_mb),
        runtime=growing(120),
    script:
        "../scripts/residualize.py"


rule check_inflation:
    """Stop if ancestry and relatives would inflate a trait's tests past the limit."""
    input:
        prep=LAYOUT.prep,
        current=RUN.stamp("prepare"),
    output:
        inflation=LAYOUT.inflation,
        stamp=RUN.stamp("inflation"),
    log:
        LAYOUT.logs / "check_inflation.log",
    benchmark:
        BENCHMARKS / "check_inflation.tsv"
    conda:
        "../../envs/cpu.yaml"
    threads: 4
    resources:
        mem_mb=growing(RUN.inflation_mem_mb),
        runtime=growing(60),
    script:
        "../scripts/check_inflation.py"
