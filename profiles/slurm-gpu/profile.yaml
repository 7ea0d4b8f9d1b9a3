# Every rule as a Slurm job, with a GPU for each scan shard. Set these in your shell as needed:
#   MANYGWAS_GPU_PARTITION   by default "gpu"
#   MANYGWAS_GPU_TYPE        such as a100; by default any
#   MANYGWAS_GPU_CONSTRAINT  features that the GPU's node must have
#   MANYGWAS_GPU_ACCOUNT     by default MANYGWAS_ACCOUNT
#   MANYGWAS_GPU_QOS         by default MANYGWAS_QOS
#   MANYGWAS_CPU_PARTITION   by default the cluster's default partition
#   MANYGWAS_ACCOUNT         by default your default account
#   MANYGWAS_QOS             by default the account's
#   MANYGWAS_MAIL            an address to tell about failed jobs
__use_yte__: true
__definitions__:
  - from os import environ
  - from shlex import quote
  - environ.update(MANYGWAS_REQUEST_GPU="1")  # the scan rule then asks for one
executor: slurm
jobs: 100
cores: 1024  # limits nothing; without it a dry run shows every job with one thread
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
