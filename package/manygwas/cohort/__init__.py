"""From the user's tables to aligned, covariate-free traits."""
