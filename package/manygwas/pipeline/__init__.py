"""The analyses together: the whole config, a run, and the workflow's view of it."""
