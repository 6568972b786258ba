"""The base class of documents, which fill themselves from a model or a dataclass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from operator import attrgetter
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, model_validator

Name = Annotated[str, BeforeValidator(str)]
"""A scenario or a variant, given by its name."""
NullIfBlank = Annotated[str | None, BeforeValidator(lambda text: text or None)]


@dataclass(frozen=True)
class From:
    """Says how to read a field: by a function of the source, or by a dotted path, in which a None gives None."""

    way: str | Callable[[Any], object]

    def __call__(self, source: object) -> object:
        if callable(self.way):
            return self.way(source)
        return reduce(lambda found, name: None if found is None else getattr(found, name), self.way.split("."), source)


class Document(BaseModel, use_attribute_docstrings=True):
    """Reads each field from its source's attribute of the same name, unless the field is annotated with `From`.

    So a route may return the source itself, and a field that is a document may be given its source.
    """

    @classmethod
    def of(cls, source: object, /, **given: object) -> Self:
        """Reads the fields that are not `given`."""
        return cls(**cls._read(source, given))

    @model_validator(mode="before")
    @classmethod
    def _from_source(cls, source: object) -> object:
        return source if isinstance(source, dict) else cls._read(source, {})

    @classmethod
    def _read(cls, source: object, given: dict[str, object]) -> dict[str, Any]:
        return {name: read(source) for name, read in cls._readers().items() if name not in given} | given

    @classmethod
    @cache
    def _readers(cls) -> dict[str, Callable[[Any], object]]:
        return {
            name: next((each for each in field.metadata if isinstance(each, From)), None) or attrgetter(name)
            for name, field in cls.model_fields.items()
        }
