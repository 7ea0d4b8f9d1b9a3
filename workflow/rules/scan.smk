from manygwas.analyses.scan.layout import ScanLayout

SCAN = ScanLayout.of(FLOW.layout)


checkpoint plan_shards:
    """Select the variants, and cut each chromosome into shards."""
    input:
        prep=rules.residualize.output,
        checked=rules.check_inflation.output,
        relationship=output_of("build_relationship"),
        kept=output_of("match_scan"),
        lists=steps.plan_shards.files,
    output:
        done=steps.plan_shards.done,
        plan=SCAN.plan,
    log:
        steps.plan_shards.log,
    benchmark:
        steps.plan_shards.benchmark
    localrule: True
    threads: steps.plan_shards.threads
    resources:
        **steps.plan_shards.resources,
    wrapper:
        JOB


rule fit_null:
    """Fit the null models of a panel of traits."""
    input:
        plan=ancient(SCAN.plan),
        task=steps.fit_null.task,
    output:
        done=steps.fit_null.done,
    log:
        steps.fit_null.log,
    benchmark:
        steps.fit_null.benchmark
    conda:
        steps.fit_null.environment
    threads: steps.fit_null.threads
    resources:
        **steps.fit_null.resources,
    wrapper:
        JOB


rule scan_shard:
    """Test a shard's variants against every trait that it has no tile of."""
    input:
        plan=ancient(SCAN.plan),
        task=steps.scan_shard.task,
        nulls=ancient(output_of("fit_null")),
    output:
        done=steps.scan_shard.done,
    log:
        steps.scan_shard.log,
    benchmark:
        steps.scan_shard.benchmark
    conda:
        steps.scan_shard.environment
    threads: steps.scan_shard.threads
    resources:
        **steps.scan_shard.resources,
    wrapper:
        JOB


rule merge_shards:
    """Check the shards, then write the hits, the trait table and the QC."""
    input:
        plan=rules.plan_shards.output,
        shards=output_of("fit_null", "scan_shard"),
        windows=output_of("plan_windows"),
    output:
        done=steps.merge_shards.done,
    log:
        steps.merge_shards.log,
    benchmark:
        steps.merge_shards.benchmark
    threads: steps.merge_shards.threads
    resources:
        **steps.merge_shards.resources,
    wrapper:
        JOB


rule scan_tables:
    """As outputs of the merge, Snakemake would delete these before their replacement was whole."""
    input:
        rules.merge_shards.output,
    output:
        steps.merge_shards.published,
        touch(steps.merge_shards.listed),
