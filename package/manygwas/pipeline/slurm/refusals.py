"""Why Slurm will not take or start a job: whether that will pass, and what the user can change."""

import re

# What sbatch says when the controller is busy or away.
OUTAGE = re.compile(
    r"timed out|unable to contact|connect(ion)? (failure|refused|reset)|temporarily|zero bytes"
    r"|communication \w+ (failure|error)|standby mode|i/o error writing script"
    r"|unexpected message|protocol authentication error",
    re.IGNORECASE,
)
NO_CLUSTER = re.compile(r"sbatch: ((command )?not found|No such)|establish a configuration source")
FULL_QUEUE = re.compile(r"(Max|Grp)SubmitJob")
# By default Slurm accepts a job that is over a limit, and leaves it pending with such a reason.
OVER_LIMIT = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|MaxMemPerLimit|(QOS|Account)NotAllowed"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
# These seldom pass either, but a new job or a restarted controller can show them for a while.
DOUBTFUL = re.compile(r"Invalid(Account|QOS)|BadConstraints")


def refusal(rule: str, reason: str, on_gpu: bool) -> str:
    """The scheduler's own reason, and the variable to set."""
    if NO_CLUSTER.search(reason):
        return (
            f"There is no Slurm to submit to: {reason.rstrip('.')}. Run on the cluster's login "
            "node, or on this machine with --profile local."
        )
    partition = "MANYGWAS_GPU_PARTITION" if on_gpu else "MANYGWAS_CPU_PARTITION"
    account, qos = (
        f"MANYGWAS_GPU_{name} (or MANYGWAS_{name}, for all jobs)" if on_gpu else f"MANYGWAS_{name}"
        for name in ("ACCOUNT", "QOS")
    )
    nodes = f"{partition}, MANYGWAS_GPU_TYPE or MANYGWAS_GPU_CONSTRAINT" if on_gpu else partition
    less = f"or ask for less with --set-threads {rule}=N or --set-resources {rule}:mem_mb=MB"
    remedies = {  # the first that matches
        "SubmitJob": f"{account} or {qos}, or queue fewer jobs with --jobs",
        "invalid partition|no partition|this partition": partition,
        "time ?limit (is|spec)|TimeLimit|WallDuration": (
            f"{partition} or {qos}, or ask for less with --set-resources {rule}:runtime=MINUTES"
        ),
        "Per(Job|Node)|QOSMin|MaxMem": f"{partition} or {qos}, {less}",
        "invalid qos|InvalidQOS|QOSNotAllowed": qos,
        r"account(?!ing)|project": f"{account} or {partition}",
        "feature|constraint": "MANYGWAS_GPU_CONSTRAINT" if on_gpu else partition,
        "gres|generic resource": f"MANYGWAS_GPU_TYPE or {partition}",
        "configuration|PartitionConfig|memory|cpu|processors": f"{nodes}, {less}",
        "qos": qos,
        "": f"whichever applies: {account}, {qos}, {nodes}",
    }
    remedy = next(text for words, text in remedies.items() if re.search(words, reason, re.I))
    return f"Slurm will not run {rule}: {reason.rstrip('.')}. Set {remedy}."
