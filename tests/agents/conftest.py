from contextlib import ExitStack, closing

import pytest

from tests.agents.fakes import Server


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda *answers: servers.enter_context(closing(Server(*answers)))
