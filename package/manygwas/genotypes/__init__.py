"""One reader a format, behind the protocol in `source`."""
