import logging

import pytest


@pytest.fixture
def in_process(monkeypatch):
    """For tests of a BGEN library's numbers, most of whose time would go on starting processes."""
    from manygwas.genotypes import bgen, bgen_decoders

    class Direct:
        def __init__(self, path, make, arguments, allocate):
            self.reader, self.allocate = make(*arguments), allocate

        def read(self, records, alleles):
            return self.reader.read(records, alleles, self.allocate)

        def close(self):
            self.reader.file.stream.close()

    monkeypatch.setattr(bgen, "IsolatedReader", Direct)
    monkeypatch.setattr(bgen_decoders, "_Malformed", logging.NullHandler)
    monkeypatch.setenv("BGEN_CACHE_HOME", "")  # so that what the reader sets is undone
