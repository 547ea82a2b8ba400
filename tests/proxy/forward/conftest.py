import pytest


@pytest.fixture
def front(request):
    return "reverse" if request.path.stem == "test_init" else "forward"
