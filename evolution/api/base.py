from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest
from ninja.security import HttpBearer
from ninja.throttling import SimpleRateThrottle
from pydantic import BaseModel, ConfigDict, Field, create_model

from evolution.core.errors import Invalid, Refusal, TooFast, TooLarge, Unavailable, suggestion
from evolution.models import User
from evolution.queries.paging import OpenPage, Stored, open_page
from evolution.queries.people.access import user_with_token
from evolution.schemas.base import Document, From
from evolution.workflows.scenarios.named_models import follow_models_file

LARGEST_BATCH = 10_000


class ApiRequest(HttpRequest):
    auth: User


class TokenAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        user = user_with_token(token)
        if user and not _Rate(user).allow_request(request):
            raise TooFast(f"This user may make {settings.RATE_LIMIT} requests. Send traces in batches.")
        if user:
            follow_models_file()
        return user


class _Rate(SimpleRateThrottle):
    def __init__(self, user: User) -> None:
        super().__init__(settings.RATE_LIMIT)
        self.user = user

    def get_cache_key(self, request: HttpRequest) -> str:
        return f"rate-{self.user.pk}"


def retry_headers(refusal: Refusal) -> dict[str, str]:
    if isinstance(refusal, TooFast):
        return {"Retry-After": str(refusal.retry_after)}
    return {"Retry-After": "1"} if isinstance(refusal, Unavailable) else {}


class Body(BaseModel):
    """Base class for request bodies.

    A misspelt key is refused, since ignoring it would do something other than what was asked.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Reason(Body):
    reason: str


class Paging(BaseModel):
    page: Annotated[int, Field(ge=1, le=10**9)] = 1
    limit: Annotated[int, Field(ge=1, le=1000)] = 100

    def of(self, rows: QuerySet[Stored]) -> OpenPage[Stored]:
        return open_page(rows, number=self.page, size=self.limit)


def paged(key: str, item: Any) -> type[Document]:
    """Returns the document of an `OpenPage`, which lists its rows under `key`."""
    fields: dict[str, Any] = {key: (Annotated[list[item], From("rows")], ...), "next_page": (int | None, ...)}
    # It has no source, and searching the stack for one would slow the start of every server.
    options = {"use_attribute_docstrings": False}
    return create_model(f"{item.__name__}Page", __base__=Document, __cls_kwargs__=options, **fields)


def refusing_unknown_queries(handler: Callable[..., object]) -> Callable[..., object]:
    """Refuses a misspelt field of the query. Ignoring it would list everything, or give another figure."""

    @wraps(handler)
    def checked(request: HttpRequest, /, **given: object) -> object:
        in_path = request.resolver_match.kwargs if request.resolver_match else {}
        known = [key for name in given.keys() - {"body", *in_path} for key in _keys_of(name, given[name])]
        for name in request.GET:
            if name not in known:
                raise Invalid(f"There is no filter {name!r}. {suggestion(name, sorted(known))}")
        return handler(request, **given)

    return checked


def _keys_of(name: str, argument: object) -> list[str]:
    if isinstance(argument, BaseModel):
        return [field.alias or key for key, field in type(argument).model_fields.items()]
    return [name]


def within_limit(batch: list[Any]) -> list[Any]:
    if len(batch) > LARGEST_BATCH:
        raise TooLarge(f"A request may hold {LARGEST_BATCH:,} items, and this holds {len(batch):,}. Send it in parts.")
    return batch
