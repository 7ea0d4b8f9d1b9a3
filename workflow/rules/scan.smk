SCAN_RULE = device_rule("scan_shard", RUN.config.scan.device)


rule index_variants:
    """List every variant, and refuse a genotype file that is damaged."""
    input:
        genotypes=RUN.genotype_paths,
    output:
        variants=LAYOUT.index,
        stamp=RUN.stamp("index"),
    log:
        LAYOUT.logs / "index_variants.log",
    benchmark:
        BENCHMARKS / "index_variants.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=growing(2000),
        runtime=growing(240),
    params:
        files=RUN.files,
        mixed_files=RUN.mixed_files,
    script:
        "../scripts/index_variants.py"


checkpoint plan_shards:
    """Select the variants and cut each chromosome into shards."""
    input:
        variants=rules.index_variants.output.variants,
        prep=rules.residualize.output.prep,
        checked=RUN.stamp("inflation"),
        lists=RUN.tables("variants"),
        kept=CROSS.stamp("scores") if RUN.config.keeps_regression_tests else [],
        current=RUN.stamp("relationship" if RUN.config.is_mixed else "prepare"),
    output:
        plan=LAYOUT.plan,
        stamp=RUN.stamp("plan"),
    log:
        LAYOUT.logs / "plan_shards.log",
    benchmark:
        BENCHMARKS / "plan_shards.tsv"
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=growing(4000),
        runtime=growing(30),
    script:
        "../scripts/plan_shards.py"


rule scan_shard:
    """Test one shard's variants against every trait, and any small shards that share its job."""
    input:
        plan=ancient(LAYOUT.plan),  # a new plan retires just the shards that it changes
        nulls=shard_nulls,
    output:
        manifest=LAYOUT.manifest("{shard}"),
    log:
        LAYOUT.shard_log("{shard}"),
    benchmark:
        BENCHMARKS / "scan" / "{shard}.tsv"
    conda:
        GPU_ENV
    threads: shard_threads
    resources:
        **SCAN_RULE.resources(shard_needs),
    script:
        "../scripts/scan_shard.py"


rule merge_shards:
    """Check the shards, then write the hits, the trait table and the QC."""
    input:
        manifests=planned_manifests,
        plan=LAYOUT.plan,
        relatives=LAYOUT.relatives,
        current=[RUN.stamp("plan"), RUN.stamp("kinship")],
    output:
        results=LAYOUT.results,
        stamp=RUN.stamp("merge"),
    log:
        LAYOUT.logs / "merge_shards.log",
    benchmark:
        BENCHMARKS / "merge_shards.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=growing(4000),
        runtime=growing(120),
    params:
        warnings=RUN.warnings,
    script:
        "../scripts/merge_shards.py"
