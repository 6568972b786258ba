"""Merges a folder of prompts, as someone keeps it in git, with what has gone live since it was pulled."""

from dataclasses import asdict, dataclass
from typing import Any

from evolution.core.content import Content
from evolution.core.review.rebasing import Merged, rebase
from evolution.models import Variant
from evolution.queries.review.blame import versions_up_to


@dataclass(frozen=True)
class Folder:
    pulled: Variant
    deployment: int | None
    changes: Content
    """What was edited since the pull."""
    sender: str
    key: str
    place: str
    """Tells the sender's folders apart where they give no key."""

    @property
    def stored(self) -> dict[str, Any]:
        return vars(self) | {"pulled": self.pulled.name, "changes": asdict(self.changes)}

    def merged_with(self, live: Variant) -> Merged:
        base = self.pulled.content.updated(self._last_served(live))
        return rebase(self.pulled.content.updated(self.changes), made_to=base, onto=live.content)

    def _last_served(self, live: Variant) -> Content:
        """Finds this folder's edits as they were when last approved. One that it no longer has was reverted in git."""
        mine, same = self.stored, ("pulled", "deployment", "sender", "key" if self.key else "place")
        for version in reversed(versions_up_to(live)):
            # A reviewer may have edited or reapplied what was sent.
            proposal = version.proposal
            while proposal and proposal.folder is None:
                proposal = proposal.follows
            if proposal and all(proposal.folder.get(name) == mine[name] for name in same):
                return Content(**proposal.folder["changes"])
        return Content()
