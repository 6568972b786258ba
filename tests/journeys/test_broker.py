import pytest
import requests

from tests.support.installation import eventually

pytestmark = [pytest.mark.slow, pytest.mark.once]


def test_messages_that_a_full_disk_cut_off_do_not_stop_the_worker(installation):
    queue = installation.folder / "data/broker/queue"
    queue.mkdir(parents=True)
    for number in range(500):
        (queue / f"0_{number}.celery.msg").write_text('{"body": "'[: number % 10])
    server = installation.serve()
    eventually(lambda: requests.get(f"{installation.url}/healthz/workers", timeout=30).ok)
    assert (list(queue.glob("0_*")), "Starting it again" in server.log.read_text()) == ([], False)
