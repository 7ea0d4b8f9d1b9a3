"""The report: one HTML file that works offline, made of the chapters that it is handed."""
