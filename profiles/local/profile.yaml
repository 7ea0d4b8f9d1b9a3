# One machine, with all its cores. With several GPUs, each shard waits for one of its own.
cores: all
keep-going: true
retries: 1
