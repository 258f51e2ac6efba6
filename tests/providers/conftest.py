import pytest

from tests.providers.streams import STREAM_BUILDERS
from tests.providers.vendor import VendorServer


@pytest.fixture
def vendor():
    with VendorServer() as server:
        yield server


@pytest.fixture(params=STREAM_BUILDERS)
def api(request):
    return request.param
