"""Maps a row of a user's log to a trace."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pydantic import ValidationError

from evolution.core.dialects import MessageReader
from evolution.core.settings.traces import FieldMap, Paths, TraceSettings
from evolution.core.text import digest
from evolution.core.traffic.traces import TEXT_FIELDS, TraceReport, first_error
from evolution.formats.tabular.cells import is_blank, to_number, to_parts, to_structure, to_texts, to_truth
from evolution.formats.tabular.dates import to_moment
from evolution.formats.tabular.rows import SUMMARY_ROW, TOO_DEEP, BadRow, KeyColumn, Record, Row, column_key
from evolution.formats.traces import exports

RENAME_SESSION = "If that field goes by another name, give the name under traces.fields.session."
NO_SESSION = f"It has no session. {RENAME_SESSION}"
NOT_AN_OBJECT = "It should be an object with named fields."
LABELS = frozenset({"session", "trace_id", "variant", "environment", "segment", "model", "user"})
WHOLE_NUMBERS = frozenset({"turn", "iteration", "deployment", "tokens"})
OWN_NAMES: FieldMap = {field: [field] for field in TraceReport.model_fields}


class TraceMapping:
    """Looks for each field where the scenario says, then where `built_in` says, then under its own name."""

    def __init__(self, settings: TraceSettings, reader: MessageReader, built_in: FieldMap | None = None) -> None:
        self.settings, self.reader = settings, reader
        self.found: set[str] = set()
        """The fields for which some row had a value."""
        self.paths: dict[str, Paths] = {field: [] for field in OWN_NAMES | settings.fields}
        self.parts: dict[str, dict[str, Paths]] = {field: {} for field in self.paths}
        for field in self.paths:
            self._add(
                field, [fields[field] for fields in (settings.fields, built_in or {}, OWN_NAMES) if field in fields]
            )
        self.key_column = KeyColumn([*self.paths["session"], *exports.KEY_COLUMNS], RENAME_SESSION)

    def _add(self, field: str, sources: Sequence[Paths | dict[str, Paths]]) -> None:
        for source in sources:
            if not source:
                return
            if isinstance(source, dict):
                self.parts[field] = source | self.parts[field]
            elif field == "latency_ms" and len(source) > 1:
                self.parts[field] = {path: [path] for path in source}
            else:
                # A cell that a mapped path goes into is not itself the value.
                entered = {column_key(path.partition(".")[0]) for path in self.paths[field]}
                self.paths[field] += [path for path in source if column_key(path) not in entered]

    def to_report(self, row: Row, *, session: str = "", defaults: dict[str, Any] | None = None) -> TraceReport | BadRow:
        """Converts a row to a trace report. `session` and `defaults` come from the file's path."""
        if not isinstance(row.value, dict):
            return BadRow(row.place, NOT_AN_OBJECT)
        try:
            values = (defaults or {}) | _Reading(self, row).values() | ({"session": session} if session else {})
            if "session" not in values:
                return BadRow(row.place, NO_SESSION)
            if row.from_table and len(row.value) > 1 and values.keys() == {"session"}:
                return BadRow(row.place, "It has a session and nothing else. If it is a note, remove it.")
            if row.from_table and SUMMARY_ROW.fullmatch(str(values["session"])):
                return BadRow(row.place, "It looks like a spreadsheet's summary, and not a session.")
            return TraceReport.model_validate(values)
        except ValidationError as error:
            return BadRow(row.place, first_error(error))
        except ValueError as error:
            return BadRow(row.place, str(error))
        except RecursionError:
            return BadRow(row.place, TOO_DEEP)


class _Reading:
    """The values of one row."""

    def __init__(self, mapping: TraceMapping, row: Row) -> None:
        self.mapping, self.row, self.record = mapping, row, Record(row.value)
        if row.from_table and exports.is_langfuse(self.record):
            self.record = Record({name: exports.unquoted(cell) for name, cell in row.value.items()})
        self.known = exports.known_fields(self.record, mapping.reader)
        self.decimal_mark = mapping.settings.decimal_mark or row.decimal_mark

    def values(self) -> dict[str, Any]:
        values = {}
        for field in self.mapping.paths:
            try:
                value = self.parts(field) or self.whole(field)
            except ValueError as error:
                raise ValueError(f"{field}: {error}") from None
            if value is not None:
                values[field] = value
                self.mapping.found.add(field)
        if "session" not in values and "transcript" in values and not self.record.has("expected"):
            # A whole conversation is a session, though nothing names it so.
            values["session"] = self.record.first(["id", "uuid"]) or digest(self.row.value)[:16]
        if isinstance(phases := values.get("latency_ms"), dict):
            values["latency_ms"] = float(sum(Decimal(str(amount)) for amount in phases.values()))
            values.setdefault("phases", phases)
        if len(values) > 1 and any(map(self.record.has, self.mapping.paths["error"])):
            values.setdefault("error", False)
        return values

    def parts(self, field: str) -> dict[str, Any] | None:
        """The kinds of issue, or the phases, that the mapping names or that have a column each."""
        if named := self.mapping.parts[field]:
            found = {part: self.record.first(paths) for part, paths in named.items()}
        elif field in ("issues", "phases") and self.mapping.paths[field]:
            found = self.record.under(field)
        elif field == "variables" and self.mapping.paths[field]:
            found = self.record.under(self.mapping.paths[field][0])
        else:
            return None
        if field == "variables":
            return {name: given for name, given in found.items() if given is not None}
        if field == "issues":
            return {kind: self.issues_of_kind(given) for kind, given in found.items() if not is_blank(given)}
        return self.durations(found, mapped=bool(named))

    def whole(self, field: str) -> Any:
        for path in self.mapping.paths[field]:
            given = self.known[field] if path == field and field in self.known else self.record.get(path)
            if given not in (None, "") and (value := self.convert(field, given, mapped=path != field)) is not None:
                return value
        return None

    def convert(self, field: str, given: Any, *, mapped: bool) -> Any:
        if field in TEXT_FIELDS:
            return given
        if field in LABELS:
            return (given.strip() or None) if self.row.from_table and isinstance(given, str) else given
        if is_blank(given):
            return None
        match field:
            case "transcript" if mapped:
                return exports.with_instructions(to_structure(given), self.record)
            case "variables" | "transcript":
                return to_structure(given)
            case "tags":
                tags = to_structure(given)
                return tags.split(",") if isinstance(tags, str) and self.row.from_table else tags
            case "error":
                return given
            case "passed" | "final":
                return to_truth(given)
            case "at":
                return to_moment(given, self.mapping.settings.date_order)
            case "issues":
                return self.issues(given)
            case "phases":
                return self.durations(to_parts(given), mapped=mapped)
            case "latency_ms":
                return self.duration(given, mapped=mapped)
        return to_number(given, self.decimal_mark, whole=field in WHOLE_NUMBERS)

    def issues(self, given: Any) -> Any:
        try:
            return to_number(given, self.decimal_mark, whole=True)
        except ValueError:
            return to_texts(given)

    def issues_of_kind(self, given: Any) -> list[Any]:
        """One text, such as an error message, is one issue."""
        given = to_structure(given)
        if isinstance(given, list):
            return given
        if isinstance(given, int | float) or (isinstance(given, str) and given.strip().isdigit()):
            raise ValueError("A kind of issue should be a text or a list of texts, and not a count.")
        return [given]

    def durations(self, parts: dict[str, Any], *, mapped: bool) -> dict[str, float]:
        return {name: self.duration(given, mapped=mapped) for name, given in parts.items() if not is_blank(given)}

    def duration(self, given: Any, *, mapped: bool) -> float:
        amount = to_number(given, self.decimal_mark)
        if not (isinstance(amount, int | float) and 0 <= amount <= 1e15):
            raise ValueError("It should be a number, and not below 0.")
        in_seconds = mapped and self.mapping.settings.latency_unit == "s"
        return float(Decimal(str(amount)) * 1000) if in_seconds else amount
