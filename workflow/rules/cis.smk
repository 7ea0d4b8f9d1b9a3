if CIS:

    checkpoint plan_windows:
        """Find each trait's window, and cut the windows into shards."""
        input:
            checked=ancient(LAYOUT.inflation),  # a new limit redoes no window
            prep=LAYOUT.prep,
            current=RUN.stamp("prepare"),
        output:
            stamp=CIS.stamp("plan"),
        log:
            CIS.log("plan"),
        benchmark:
            CIS.benchmark("plan")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=growing(6000),
            runtime=growing(60),
        script:
            "../scripts/plan_windows.py"

    RELATIONSHIP = RUN.stamp("relationship") if RUN.config.is_mixed else []
    WINDOW_RULE = device_rule("window_features", "cuda" if CIS.on_gpu else None)

    rule window_features:
        """Compute every feature but BSLMM for one shard of windows."""
        input:
            CIS.stamp("plan"),
            RELATIONSHIP,
        output:
            stamp=CIS.stamp("windows", "{task}"),
        log:
            CIS.log("windows", "{task}"),
        benchmark:
            CIS.benchmark("windows", "{task}")
        conda:
            "../../envs/gpu.yaml" if CIS.on_gpu else "../../envs/cpu.yaml"
        threads: WINDOW_RULE.threads(4 if "elastic_net" in RUN.config.cis.features else 1)
        resources:
            **WINDOW_RULE.resources(task_needs(window_jobs)),
        script:
            "../scripts/window_features.py"

    rule bslmm:
        """Run GEMMA's chains for one shard of traits, side by side."""
        input:
            CIS.stamp("plan"),
            RELATIONSHIP,
        output:
            stamp=CIS.stamp("bslmm", "{task}"),
        log:
            CIS.log("bslmm", "{task}"),
        benchmark:
            CIS.benchmark("bslmm", "{task}")
        conda:
            "../../envs/cpu.yaml"
        threads: 4
        resources:
            mem_mb=cis_needs("bslmm", "mem_mb"),
            runtime=cis_needs("bslmm", "minutes"),
        script:
            "../scripts/bslmm.py"

    rule bslmm_chains:
        """A target for a machine that is to run only the chains."""
        input:
            cis_stamps("bslmm"),

    rule merge_units:
        """Check BSLMM's results, and write the table of traits and the weights."""
        input:
            plan=CIS.stamp("plan"),
            windows=cis_stamps("windows"),
            chains=cis_stamps("bslmm") if CIS.runs_bslmm else [],
        output:
            stamp=CIS.stamp("merge"),
        log:
            CIS.log("merge"),
        benchmark:
            CIS.benchmark("merge")
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=growing(4000),
            runtime=growing(240),
        params:
            step_keys=CIS.keys,
            warnings=[] if SCANS else RUN.warnings,
        script:
            "../scripts/merge_units.py"
