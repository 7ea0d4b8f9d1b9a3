rule write_report:
    """Write the self-contained report and its main figures."""
    input:
        results=FLOW.before_report,
    output:
        done=steps.write_report.done,
    log:
        steps.write_report.log,
    benchmark:
        steps.write_report.benchmark
    threads: steps.write_report.threads
    resources:
        **steps.write_report.resources,
    wrapper:
        JOB


rule report_page:
    """report.html, which stays until it is replaced."""
    input:
        rules.write_report.output,
    output:
        steps.write_report.published,
        touch(steps.write_report.listed),
