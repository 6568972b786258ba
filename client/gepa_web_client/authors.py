"""Asks git who wrote a change, so that the server can keep them from approving it."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

MOST_COMMITS = 50
# A NUL begins each commit, and a line that starts with > names one of its authors.
FORMAT = "%x00>%an <%ae>%n>%(trailers:key=Co-authored-by,valueonly,unfold,separator=%x0a>)"
PULL = '  "id": '
CI_USERS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN")


def authors_of(paths: list[Path], *, live: Iterable[str], pulled: Iterable[str]) -> list[str]:
    """Names the authors of the commits to these paths, back to the last one that is live already or was a pull.

    `live` and `pulled` are those variants' texts. Without git, it names whoever started the CI job.
    """
    log = _git(paths, "log", f"-{MOST_COMMITS}", "--no-merges", "-p", "-U0", "--no-color", f"--format={FORMAT}")
    if not log:
        return [os.environ[name] for name in CI_USERS if os.environ.get(name)]
    in_live, in_pulled = ({line for text in texts for line in text.splitlines()} for texts in (live, pulled))
    authors, is_committed = list[str](), not _git(paths, "status", "--porcelain")
    for commit in log.split("\0")[1:]:
        lines = [line for line in commit.splitlines() if line[1:].strip() and not line.startswith(("+++ ", "--- "))]
        names, added, removed = ([line[1:] for line in lines if line[0] == sign] for sign in ">+-")
        is_pull = any(line.startswith(PULL) for line in added)
        is_live = in_live.issuperset(added) and in_live.isdisjoint({*removed} - {*added})
        # A shallow clone shows its one commit as a pull, whatever that changed.
        if (is_committed and not authors) or not (in_pulled.issuperset(added) if is_pull else is_live):
            authors += names
        if is_pull or is_live:
            break
    return list(dict.fromkeys(authors))


def _git(paths: list[Path], *arguments: str) -> str:
    if not paths:
        return ""
    folder = paths[0] if paths[0].is_dir() else paths[0].parent
    command = ["git", *arguments, "--", *(str(path.resolve()) for path in paths)]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace").stdout
    except OSError:
        return ""
