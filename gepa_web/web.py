"""The web server that `serve` runs: python -m gepa_web.web HOST PORT"""

import sys

from granian import Granian
from granian.constants import Interfaces
from granian.log import LogLevels


def serve_web(host: str, port: int) -> None:
    Granian(
        "gepa_web.wsgi:application",
        address=host,
        port=port,
        interface=Interfaces.WSGI,
        websockets=False,
        blocking_threads=8,
        backpressure=256,
        respawn_failed_workers=True,
        workers_kill_timeout=2,
        log_level=LogLevels.error,
    ).serve()


if __name__ == "__main__":
    serve_web(sys.argv[1], int(sys.argv[2]))
