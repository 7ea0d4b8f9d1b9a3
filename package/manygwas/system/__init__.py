"""What any program needs of files, threads and locks."""
