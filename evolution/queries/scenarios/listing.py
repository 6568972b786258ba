"""The filters by which the API lists a scenario's traces, problems, variants, runs and results."""

from datetime import datetime
from typing import Annotated, Literal

from django.db.models import Q, QuerySet
from django.utils.timezone import is_aware, make_aware
from pydantic import BaseModel, Field, field_validator

from evolution.core.problems import Split
from evolution.core.text import storable
from evolution.models import Evaluation, Problem, Run, Scenario, Trace, Variant
from evolution.models.runs import PUBLIC_KINDS, RunStatus
from evolution.queries.people.access import variant_named
from evolution.queries.search.tradeoffs import variants_of
from evolution.queries.traffic.search import is_tagged, mentions

OUTCOMES = {"passed": True, "failed": False, "unscored": None}
TRACE_LABELS = {"trace_id", "variant", "environment", "model", "segment", "user", "passed"}


class _Filter(BaseModel, use_attribute_docstrings=True):
    @field_validator("*")
    @classmethod
    def _storable(cls, value: object) -> object:
        if isinstance(value, datetime) and not 1 < value.year < 9999:
            raise ValueError("Give a year from 2 to 9998.")
        if isinstance(value, datetime) and not is_aware(value):
            return make_aware(value)
        return storable(value) if isinstance(value, str) else value


class TraceFilter(_Filter):
    session: str | None = None
    trace_id: str | None = None
    variant: str | None = None
    environment: str | None = None
    model: str | None = None
    segment: str | None = None
    user: str | None = None
    passed: bool | None = None
    outcome: Literal["passed", "failed", "unscored"] | None = None
    tag: str | None = None
    """Takes whole sessions, as does `text`."""
    text: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    """Exclusive."""
    before: int | None = None
    """A trace's `id`. Unlike `page`, it is not shifted by traces that arrive meanwhile."""

    def traces(self, scenario: Scenario) -> QuerySet[Trace]:
        lookups = self.model_dump(include=TRACE_LABELS) | {
            "session__key": self.session,
            "at__gte": self.since,
            "at__lt": self.until,
            "pk__lt": self.before,
        }
        given = {lookup: value for lookup, value in lookups.items() if value is not None}
        found = Trace.objects.filter(session__scenario=scenario, **given)
        if self.outcome:
            found = found.filter(passed=OUTCOMES[self.outcome])
        if self.tag:
            found = found.filter(session__in=scenario.sessions.filter(is_tagged(self.tag)))
        if self.text:
            found = found.filter(session__in=scenario.sessions.filter(mentions(self.text)))
        return found.select_related("session").prefetch_related("judgements").order_by("-id")


class ProblemFilter(_Filter):
    split: Literal["train", "validation", "test", "retired"] | None = None
    """By default train and validation. The test split is listed only by name."""
    must_pass: bool | None = None
    text: str | None = None

    def problems(self, scenario: Scenario) -> QuerySet[Problem]:
        if self.split is None:
            found = scenario.problems.in_use().filter(in_test=False)
        elif self.split == "retired":
            found = scenario.problems.retired()
        else:
            found = scenario.problems.in_split(Split(self.split))
        if self.must_pass is not None:
            found = found.filter(must_pass=self.must_pass)
        if self.text:
            found = found.filter(Q(input__icontains=self.text) | Q(expected__icontains=self.text))
        return found.order_by("-id")


class VariantFilter(_Filter):
    status: Literal["live", "canary", "proposed", "was live", "rejected", "rolled back"] | None = None
    origin: Variant.Origin | None = None

    def variants(self, scenario: Scenario, statuses: dict[int, str]) -> QuerySet[Variant]:
        found: QuerySet[Variant] = scenario.variants.in_lineage()
        if self.origin:
            found = found.filter(origin=self.origin)
        if self.status:
            found = found.filter(pk__in=[pk for pk, status in statuses.items() if status == self.status])
        return found.prefetch_related("parent_links__parent").order_by("-id")


class RunFilter(_Filter):
    status: RunStatus | None = None
    kind: (
        Literal["reflect", "tune", "revise", "diagnose", "import", "evaluate", "measure", "ablate", "trial"] | None
    ) = None

    def runs(self, scenario: Scenario) -> QuerySet[Run]:
        found = scenario.runs.filter(status=self.status) if self.status else scenario.runs.all()
        if self.kind:
            purposes = [purpose for purpose, kind in PUBLIC_KINDS.items() if kind == self.kind]
            found = found.filter(Q(kind=self.kind) | Q(purpose__in=purposes))
        return found.select_related("best")


class ResultFilter(_Filter):
    variant: str | None = None
    split: Split | None = None
    """As the run had it. Results on test problems are listed only for `test`, or for a `problem`."""
    problem: Annotated[int, Field(ge=1, lt=2**63)] | None = None

    def results(self, run: Run) -> QuerySet[Evaluation]:
        """Lists the results that a run paid for, and the stored scores of its variants that it could use instead."""
        stored = Evaluation.objects.filter(setup=run.setup_id, variant__in=variants_of(run), error="")
        stored = stored.filter(created_at__lte=run.finished_at) if run.finished_at else stored
        found = Evaluation.objects.filter(Q(run=run) | Q(pk__in=stored))
        # A split may have too many problems to list in a query, but few of them have been run.
        scored = set(found.order_by().values_list("problem", flat=True).distinct())
        splits = [self.split] if self.split else list(Split)
        in_splits = Q(problem__in=scored.intersection(pk for split in splits for pk in run.splits.get(split, ())))
        found = found.filter(in_splits if self.split else in_splits | Q(run=run))
        if self.variant:
            found = found.filter(variant=variant_named(run.scenario, self.variant))
        if self.problem:
            found = found.filter(problem=self.problem)
        return found.select_related("variant", "problem").order_by("id")
