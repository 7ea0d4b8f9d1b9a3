if CROSS:

    checkpoint plan_estimates:
        """List the traits, and cut their pairs and loci into jobs."""
        input:
            scores=CROSS.stamp("scores"),
            outside=[CROSS.stamp("outside", batch) for batch in range(len(CROSS.batches))],
            own=CROSS.stamp("own") if RUN.config.correlates_scan else [],
        output:
            stamp=CROSS.stamp("plan"),
        log:
            CROSS.log("plan"),
        benchmark:
            CROSS.benchmark("plan")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=growing(4000),
            runtime=growing(120),
        params:
            sources=all_sources,
        script:
            "../scripts/plan_estimates.py"

    rule heritabilities:
        """Estimate the heritability of a block of traits."""
        input:
            CROSS.stamp("plan"),
        output:
            stamp=CROSS.stamp("h2", "{task}"),
        log:
            CROSS.log("h2", "{task}"),
        benchmark:
            CROSS.benchmark("h2", "{task}")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=estimate_needs("h2", "mem_mb"),
            runtime=estimate_needs("h2", "minutes"),
        script:
            "../scripts/heritabilities.py"

    rule correlate_pairs:
        """Estimate some genetic correlations, pair by pair."""
        input:
            CROSS.stamp("plan"),
        output:
            stamp=CROSS.stamp("rg", "{task}"),
        log:
            CROSS.log("rg", "{task}"),
        benchmark:
            CROSS.benchmark("rg", "{task}")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=estimate_needs("rg", "mem_mb"),
            runtime=estimate_needs("rg", "minutes"),
        script:
            "../scripts/correlate_pairs.py"

    TILE_RULE = device_rule("correlate_tile", RUN.config.scan.device)

    rule correlate_tile:
        """Estimate the genetic correlations of two blocks of traits, as matrix products."""
        input:
            plan=CROSS.stamp("plan"),
            weights=weights_stamps,
        output:
            stamp=CROSS.stamp("batched", "{task}"),
        log:
            CROSS.log("batched", "{task}"),
        benchmark:
            CROSS.benchmark("batched", "{task}")
        conda:
            GPU_ENV
        threads: TILE_RULE.threads(4)
        resources:
            **TILE_RULE.resources(task_needs(tile_jobs)),
        script:
            "../scripts/correlate_tile.py"

    rule local_estimates:
        """Estimate heritabilities and correlations at some loci."""
        input:
            plan=CROSS.stamp("plan"),
            overlap=(
                estimate_stamps("rg", "batched")
                if RUN.config.cross_trait.lava.overlap is True
                else []
            ),
        output:
            stamp=CROSS.stamp("lava", "{task}"),
        log:
            CROSS.log("lava", "{task}"),
        benchmark:
            CROSS.benchmark("lava", "{task}")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=estimate_needs("lava", "mem_mb"),
            runtime=estimate_needs("lava", "minutes"),
        script:
            "../scripts/local_estimates.py"

    rule merge_estimates:
        """Write the tables of heritabilities and correlations."""
        input:
            plan=CROSS.stamp("plan"),
            pieces=estimate_stamps("h2", "rg", "batched", "lava"),
        output:
            stamp=CROSS.stamp("merge"),
        log:
            CROSS.log("merge"),
        benchmark:
            CROSS.benchmark("merge")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=growing(4000),
            runtime=growing(120),
        params:
            step_keys=CROSS.keys,
            warnings=CROSS.warnings,
        script:
            "../scripts/merge_estimates.py"
