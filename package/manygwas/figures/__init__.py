"""What the chapters of the report share: their type, axes, and the scripts of plots and tables."""
