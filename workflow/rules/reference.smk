if CROSS:

    checkpoint index_reference:
        """Check the genotypes for LD, and list their chromosomes."""
        output:
            stamp=CROSS.stamp("index"),
        log:
            CROSS.log("index"),
        benchmark:
            CROSS.benchmark("index")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=growing(4000),
            runtime=growing(120),
        params:
            panels=CROSS.panels,
        script:
            "../scripts/index_reference.py"

    LD_RULE = device_rule("ld_scores", RUN.config.scan.device)

    rule ld_scores:
        """Sum the LD within each window of one chromosome."""
        input:
            CROSS.stamp("index"),
        output:
            stamp=CROSS.stamp("ld", "{task}"),
        log:
            CROSS.log("ld", "{task}"),
        benchmark:
            CROSS.benchmark("ld", "{task}")
        conda:
            GPU_ENV
        threads: LD_RULE.threads(4)
        resources:
            **LD_RULE.resources(task_needs(ld_jobs)),
        script:
            "../scripts/ld_scores.py"

    rule gather_scores:
        """Choose the regression variants, and write or read the LD scores."""
        input:
            ld_stamps,
        output:
            stamp=CROSS.stamp("scores"),
        log:
            CROSS.log("scores"),
        benchmark:
            CROSS.benchmark("scores")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=growing(8000),
            runtime=growing(60),
        script:
            "../scripts/gather_scores.py"

    rule harmonise_outside:
        """Bring a batch of outside summary statistics into the catalogue."""
        input:
            CROSS.stamp("scores"),
        output:
            stamp=CROSS.stamp("outside", "{task}"),
        log:
            CROSS.log("outside", "{task}"),
        benchmark:
            CROSS.benchmark("outside", "{task}")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=growing(8000),
            runtime=growing(240),
        params:
            sources=batch_sources,
        script:
            "../scripts/harmonise_outside.py"

    rule harmonise_own:
        """Take the scan's tests of the regression variants."""
        input:
            scores=CROSS.stamp("scores"),
            scan=[LAYOUT.run, RUN.stamp("merge")] if SCANS else [],
        output:
            stamp=CROSS.stamp("own"),
        log:
            CROSS.log("own"),
        benchmark:
            CROSS.benchmark("own")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=growing(6000),
            runtime=growing(240),
        script:
            "../scripts/harmonise_own.py"
