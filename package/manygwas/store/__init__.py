"""The store of every test, and its readers and exports."""
