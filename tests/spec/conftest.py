import pytest

from tests.spec.examples import write_files


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path)
