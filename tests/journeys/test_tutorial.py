import re
import subprocess
from pathlib import Path

import pytest

from tests.support.installation import PATIENCE_SECONDS
from tests.support.servers import spare_port

pytestmark = [pytest.mark.slow, pytest.mark.once]

ROOT = Path(__file__).parents[2]


def test_the_tutorials_commands_do_what_it_says(new_installation, tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = new_installation.environment | {"PORT": str(spare_port())}
    with (tmp_path / "said").open("w") as said:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=tmp_path,
            env=environment,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
    new_installation.processes.append(shell)
    assert shell.wait(PATIENCE_SECONDS) == 0, (tmp_path / "said").read_text()
    for part in (
        "answered right (simulated)",
        '"status": "approved"',
        '"accepted": 1',
        '"state": "collecting"',
        '"kind": "rollback"',
    ):
        assert part in (tmp_path / "said").read_text()
    assert "goes to" in (tmp_path / "pulled/rules").read_text()
