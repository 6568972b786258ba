"""Reads a trace's input, output and transcript as messages, and derives those that it leaves out from the others."""

from typing import Any

from evolution.core.dialects import MessageReader, failure_in
from evolution.core.inputs import Message, as_input, decoded, text_of
from evolution.core.text import as_text
from evolution.core.traffic.traces import TraceReport


def with_messages_read(report: TraceReport, reader: MessageReader) -> TraceReport:
    given, said = decoded(report.input), decoded(report.output)
    if isinstance(given, str) and isinstance(said, str) and not report.transcript:
        return report
    request, reply = reader.request(given), reader.reply(said)
    transcript = reader.messages(report.transcript) if report.transcript else request or []
    read: dict[str, Any] = {}
    if request or not report.input:
        read["input"] = question_in(request or transcript)
    elif (conversation := reader.conversation(given)) and conversation != given:
        read["input"] = as_text(conversation)
    if failure := report.error is None and failure_in(said):
        read["error"] = failure
    if reply is not None:
        read["output"] = answer_in(reply)
        # A tool loop that came as the output is told by the transcript.
        transcript = [*transcript, *(each for each in reply[:-1] if each not in transcript)]
    elif transcript and not (report.output or report.error):
        read["output"] = answer_in(transcript)
    return report.model_copy(update=read | {"transcript": transcript or None})


def question_in(messages: list[Message]) -> str:
    """Returns the conversation up to the user's last message, as an input."""
    return as_input(messages[: max((n for n, each in enumerate(messages, 1) if each["role"] == "user"), default=0)])


def answer_in(messages: list[Message]) -> str:
    """Returns the last message's text, or the whole of it if it calls tools. It is empty unless the assistant's."""
    if not messages or (last := messages[-1])["role"] != "assistant":
        return ""
    text = text_of(last.get("content"))
    if calls := last.get("tool_calls"):
        return as_text({"role": "assistant", "content": text or None, "tool_calls": calls})
    return text
