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
        mem_mb=2000,
        runtime=240,
    params:
        files=RUN.files,
    script:
        "../scripts/index_variants.py"


checkpoint plan_shards:
    """Select the variants and cut each chromosome into shards."""
    input:
        variants=rules.index_variants.output.variants,
        prep=rules.residualize.output.prep,
        lists=RUN.tables("variants"),
    output:
        plan=LAYOUT.plan,
        stamp=RUN.stamp("plan"),
    log:
        LAYOUT.logs / "plan_shards.log",
    benchmark:
        BENCHMARKS / "plan_shards.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=4000,
        runtime=30,
    script:
        "../scripts/plan_shards.py"


rule scan_shard:
    """Test one shard's variants against every trait."""
    input:
        plan=LAYOUT.plan,
        stamp=RUN.stamp("plan"),
    output:
        manifest=LAYOUT.manifest("{shard}"),
    log:
        LAYOUT.logs / "scan" / "{shard}.log",
    benchmark:
        BENCHMARKS / "scan" / "{shard}.tsv"
    conda:
        "../../envs/cpu.yaml"
    threads: 4
    resources:
        mem_mb=lambda wildcards: planned(wildcards).mem_mb,
        runtime=lambda wildcards: planned(wildcards).minutes,
    script:
        "../scripts/scan_shard.py"


rule merge_shards:
    """Check the shards, then write the hits, the trait table and the QC."""
    input:
        manifests=planned_manifests,
        relatives=LAYOUT.relatives,
    output:
        LAYOUT.results,
    log:
        LAYOUT.logs / "merge_shards.log",
    benchmark:
        BENCHMARKS / "merge_shards.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=4000,
        runtime=120,
    params:
        warnings=RUN.warnings,
    script:
        "../scripts/merge_shards.py"
