"""The many-trait scan: panels of traits, the shard plan, streaming and merging."""
