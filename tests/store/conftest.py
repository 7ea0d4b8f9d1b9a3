import pytest

from exporting import whole_genome


@pytest.fixture(scope="session")
def genome(tmp_path_factory):
    return whole_genome(tmp_path_factory.mktemp("genome"))
