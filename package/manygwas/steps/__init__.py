"""The one way to run a step: what it depends on, its tasks, its journal and its job."""
