import pytest
from runtime_rig import pool_of


@pytest.fixture(params=[1, 2, 8], ids="{}-threads".format)
def any_pool(request):
    with pool_of(request.param) as count:
        yield count


@pytest.fixture
def two_threads():
    with pool_of(2):
        yield
