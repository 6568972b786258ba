"""Servers of a test's own, which it may stop and start."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def spare_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


class Redis:
    """It keeps nothing when it is stopped."""

    def __init__(self):
        self.port = spare_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def stop(self):
        self.process.kill()
        self.process.wait()


class PostgreSQL:
    """Stopping it is a crash, from which it recovers as it starts."""

    def __init__(self):
        self.folder, self.port = tempfile.mkdtemp(prefix="gepa-postgres-"), spare_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        # It refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "--auth", "trust", "--username", "postgres", "--encoding", "UTF8", "--no-sync")

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", "log", "-o", f"-p {self.port} -k {self.folder}")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode", "immediate")

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def _run(self, name, *arguments):
        program = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
        subprocess.run(
            [program, "-D", self.folder, *arguments],
            cwd=self.folder,
            user=self.user,
            check=True,
            stdout=subprocess.DEVNULL,
        )
