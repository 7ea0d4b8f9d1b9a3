NULL_RULE = device_rule("fit_null", RUN.config.scan.device if RUN.config.is_mixed else None)

if RUN.config.is_mixed:

    rule build_relationship:
        """Pack the relationship matrix's variants, and decompose it for a small cohort."""
        input:
            prep=LAYOUT.prep,
            current=RUN.stamp("prepare"),
        output:
            relationship=LAYOUT.relationship,
            stamp=RUN.stamp("relationship"),
        log:
            LAYOUT.logs / "build_relationship.log",
        benchmark:
            BENCHMARKS / "build_relationship.tsv"
        conda:
            "../../envs/cpu.yaml"
        threads: 4
        resources:
            mem_mb=growing(RUN.relationship_mem_mb),
            runtime=growing(240),
        script:
            "../scripts/build_relationship.py"


rule fit_null:
    """Fit the null models of one block of traits."""
    input:
        plan=ancient(LAYOUT.plan),  # a new plan retires just the blocks that it changes
    output:
        manifest=LAYOUT.null_manifest("{block}"),
    log:
        LAYOUT.null_log("{block}"),
    benchmark:
        BENCHMARKS / "nulls" / "{block}.tsv"
    conda:
        "../../envs/gpu.yaml" if NULLS_ON_GPU else "../../envs/cpu.yaml"
    threads: NULL_RULE.threads(4 if RUN.config.is_mixed else 1)
    resources:
        **NULL_RULE.resources(null_needs),
    script:
        "../scripts/fit_null.py"
