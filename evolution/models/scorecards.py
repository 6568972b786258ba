import math
from collections.abc import Iterable

import numpy as np
from django.db import models
from numpy.typing import NDArray

ENTRY = np.dtype([("problem", "<i8"), ("score", "<f8")])


class Scorecard(models.Model):
    """A variant's first score on each problem under one setup. Read row by row, a large archive takes seconds."""

    setup = models.ForeignKey("Setup", models.PROTECT, related_name="+", db_index=False)
    variant = models.ForeignKey("Variant", models.PROTECT, related_name="scorecards")
    packed = models.BinaryField(help_text="Pairs of a problem's id and its score, by id. NaN is an error.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["setup", "variant"], name="scorecard_is_unique")]

    def __str__(self) -> str:
        return f"scorecard {self.pk}"

    @property
    def entries(self) -> NDArray[np.void]:
        return np.frombuffer(self.packed or b"", ENTRY)

    def has_tried(self, problems: NDArray[np.int64]) -> bool:
        return len(self.entries) >= len(problems) and bool(np.isin(problems, self.entries["problem"]).all())

    def row(self, problems: NDArray[np.int64]) -> NDArray[np.float64]:
        entries = self.entries
        found = entries[np.searchsorted(entries["problem"], problems).clip(max=len(entries) - 1)]
        return np.where(found["problem"] == problems, found["score"], np.nan)

    def note(self, scores: Iterable[tuple[int, float | None]]) -> None:
        """Only an error gives way to a later result."""
        known = dict(self.entries.tolist())
        for problem, score in scores:
            if math.isnan(known.get(problem, math.nan)):
                known[problem] = math.nan if score is None else score
        self.packed = np.array(sorted(known.items()), ENTRY).tobytes()
