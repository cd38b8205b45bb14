import pytest

from tests.faults.copies import Copies
from tests.faults.lab import open_lab
from tests.support.deployment import PROFILES


@pytest.fixture(scope="package")
def copies(tmp_path_factory):
    return Copies(tmp_path_factory.mktemp("copies"))


@pytest.fixture(
    scope="module", params=[name if name == "team" else pytest.param(name, marks=pytest.mark.full) for name in PROFILES]
)
def lab(request, tmp_path_factory, copies):
    with open_lab(request.param, tmp_path_factory.mktemp(request.param), copies) as lab:
        yield lab
