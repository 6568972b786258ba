"""The `evolution.gepa` block of a scenario: how a search spends its budget."""

from typing import Annotated, Literal

from pydantic import Field

from evolution.core.sections import Count, Section


class Continuous(Section):
    batch: Count = 30
    daily_calls: Count


class Search(Section):
    strategy: Literal["classic", "lean"] = "classic"
    minibatch_size: Count = 3
    seed: int = 0
    skip_perfect_score: bool = True
    perfect_score: float = 1.0
    max_metric_calls: Count = 600
    max_reflection_calls: Annotated[int, Field(ge=0, le=10**9)] = 200
    components: list[str] = []
    concurrency: Annotated[int, Field(ge=1, le=256)] = 16
    test_passes: Annotated[int, Field(ge=1, le=100)] = 1
    max_chars: Count | None = None
    reflection_prompt: str | None = None
    max_run_tokens: Annotated[int, Field(ge=1)] | None = None
    max_cost: Annotated[float, Field(gt=0)] | None = None
    max_merges: Annotated[int, Field(ge=0)] = 5
    use_traffic: bool = True
    continuous: Continuous | None = None
    archive: str = ""
