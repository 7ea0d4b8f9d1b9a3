rule find_loci:
    """Clump each trait's hits by LD, and merge the clumps across traits."""
    input:
        run=LAYOUT.run,
        genes=RUN.tables("loci"),
        current=RUN.stamp("merge"),
    output:
        loci=LAYOUT.loci,
        clumps=LAYOUT.clumps,
        stamp=RUN.stamp("loci"),
    log:
        LAYOUT.logs / "find_loci.log",
    benchmark:
        BENCHMARKS / "find_loci.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=growing(4000),
        runtime=growing(240),
    script:
        "../scripts/find_loci.py"


rule write_report:
    """Write the self-contained report and its main figures."""
    input:
        scan=[LAYOUT.run, LAYOUT.loci, RUN.stamp("loci")] if SCANS else [],
        analyses=RUN.analysis_stamps,
    output:
        report=LAYOUT.report,
        stamp=RUN.stamp("report"),
    log:
        LAYOUT.logs / "write_report.log",
    benchmark:
        BENCHMARKS / "write_report.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=growing(4000),
        runtime=growing(60),
    script:
        "../scripts/write_report.py"
