"""The report: one HTML file that works offline, and the main figures as PNG and SVG."""
