# Every rule as a Slurm job, with a GPU for each scan shard. Set these in your shell as needed:
#   MANYGWAS_GPU_PARTITION   by default "gpu"
#   MANYGWAS_GPU_TYPE        such as a100; by default any
#   MANYGWAS_CPU_PARTITION   by default the cluster's default partition
#   MANYGWAS_ACCOUNT         by default the one Slurm guesses
#   MANYGWAS_MAIL            an address to tell about failed jobs
__use_yte__: true
__definitions__:
  - from os import environ
  - environ.update(MANYGWAS_REQUEST_GPU="1")  # the scan rule then asks for one
executor: slurm
jobs: 100
retries: 2
keep-going: true
latency-wait: 60
# With sacct, a run hangs on a cancelled job, or where there is no accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
# Snakemake retries a job with more memory and time; Slurm would requeue it as it was.
slurm-no-requeue: true
default-resources:
  slurm_partition: ?repr(environ.get("MANYGWAS_CPU_PARTITION", ""))
  slurm_account: ?repr(environ.get("MANYGWAS_ACCOUNT", ""))
  ?if environ.get("MANYGWAS_MAIL"):
    slurm_extra: ?repr("--mail-type=FAIL --mail-user=" + environ["MANYGWAS_MAIL"])
