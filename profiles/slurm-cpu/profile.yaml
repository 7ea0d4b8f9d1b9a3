# Every rule as a Slurm job, without GPUs. Set these in your shell where you need them:
#   MANYGWAS_CPU_PARTITION   by default the cluster's default partition
#   MANYGWAS_ACCOUNT         by default your default account
#   MANYGWAS_QOS             by default the account's
#   MANYGWAS_MAIL            an address to tell about failed jobs
__use_yte__: true
__definitions__:
  - from os import environ
  - from shlex import quote
  - environ.pop("MANYGWAS_REQUEST_GPU", None)
executor: slurm
jobs: 100
retries: 2
keep-going: true
latency-wait: 60
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
# Snakemake retries a job with more memory and time; Slurm would requeue it as it was.
slurm-no-requeue: true
default-resources:
  slurm_partition: ?repr(environ.get("MANYGWAS_CPU_PARTITION", ""))
  slurm_account: ?repr(environ.get("MANYGWAS_ACCOUNT", ""))
  ?if environ.get("MANYGWAS_MAIL"):
    slurm_extra: ?repr("--mail-type=FAIL --mail-user=" + quote(environ["MANYGWAS_MAIL"]))
