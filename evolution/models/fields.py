import json
from collections.abc import Iterable
from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.query_utils import DeferredAttribute

from evolution.core.problems import input_key
from evolution.core.traffic.passages import OPEN, Abridged

# History names people by text and not by key, so that it outlives their accounts.
NAME_LENGTH = 150
ENCODER = json.JSONEncoder(ensure_ascii=False)


class OrderedJSONField(models.JSONField):
    """JSON stored as written. PostgreSQL's jsonb would reorder keys, and the order of components matters."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "text"

    def get_db_prep_value(self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False) -> str:
        return "{}" if value == {} else ENCODER.encode(value)


class InputKeyField(models.BigIntegerField):  # type: ignore[type-arg]
    """The key of a problem's input. It is set once, so it outlasts the erasure of the text."""

    def pre_save(self, model_instance: Any, add: bool) -> Any:
        if model_instance.input_key is None:
            model_instance.input_key = input_key(model_instance.input)
        return model_instance.input_key


class _Expanding(DeferredAttribute):
    def __get__(self, instance: Any, cls: Any = None) -> Any:
        text = super().__get__(instance, cls)
        # It is not kept, or a list of turns would hold the conversation once for each.
        return instance.expanded(text) if isinstance(text, Abridged) else text

    def __set__(self, instance: Any, text: str) -> None:
        vars(instance)[self.field.attname] = text


class AbridgedTextField(models.TextField):  # type: ignore[type-arg]
    """A trace's text that may be stored abridged. The attribute is always whole, and `values` gives what is stored."""

    descriptor_class = _Expanding

    def from_db_value(self, value: str | None, *_: Any) -> str | None:
        return Abridged(value) if value and value.startswith(OPEN) else value


def one_of(field: str, values: Iterable[str], *, name: str) -> models.CheckConstraint:
    return models.CheckConstraint(condition=models.Q(**{f"{field}__in": [str(value) for value in values]}), name=name)
