"""From the user's files to traits that are ready to be tested."""
