"""Pagination for tables so long that counting their rows would be slow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet

Row = TypeVar("Row")
Shown = TypeVar("Shown")
Stored = TypeVar("Stored", bound=Model)


@dataclass(frozen=True)
class OpenPage(Generic[Row]):
    rows: list[Row]
    number: int
    has_next: bool

    @property
    def next_page(self) -> int | None:
        return self.number + 1 if self.has_next else None

    def map(self, show: Callable[[Row], Shown]) -> "OpenPage[Shown]":
        return OpenPage([show(row) for row in self.rows], self.number, self.has_next)


def open_page(rows: QuerySet[Stored], *, number: int, size: int) -> OpenPage[Stored]:
    found = list(rows[(number - 1) * size : number * size + 1])
    return OpenPage(found[:size], number, has_next=len(found) > size)
