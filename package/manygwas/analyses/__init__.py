"""A folder for each analysis. Its steps.py is all that the pipeline knows of it."""
