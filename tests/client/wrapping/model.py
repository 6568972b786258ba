"""A model behind OpenAI's routes, for the tests of `wrap`."""

import json
from http.server import BaseHTTPRequestHandler

FORMAT = {"kinds": {"rules": "rules"}, "messages": [], "model": "m", "options": {}}
USAGE = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id": 7}'}}
TOOL_PIECES = [
    {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id"'}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": ": 7}"}}]},
]
RESPONSE = {
    "status": "completed",
    "usage": {"total_tokens": 7},
    "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}],
}


class Model(BaseHTTPRequestHandler):
    """Says Hello, unless the last message is "fail", "break" or "tool", or the request has a script."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = request["messages"][-1]["content"] if "messages" in request else ""
        script = request.get("script")
        self.send_response(500 if said == "fail" else 200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        if request.get("stream"):
            self.wfile.write(
                "".join(f"data: {json.dumps(each)}\n\n" for each in script or self.events(request, said)).encode()
            )
            return
        message = {"role": "assistant"} | ({"tool_calls": [TOOL_CALL]} if said == "tool" else {"content": "Hello"})
        reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": USAGE}
        self.wfile.write(json.dumps(script or (reply if "messages" in request else RESPONSE)).encode())

    def events(self, request, said):
        if "input" in request:
            yield {"type": "response.output_text.delta", "delta": "Hel"}
            yield {"type": "response.completed", "response": RESPONSE}
            return
        chunk = {"object": "chat.completion.chunk"}
        for delta in TOOL_PIECES if said == "tool" else [{"role": "assistant", "content": "Hel"}, {"content": "lo"}]:
            yield chunk | {"choices": [{"index": 0, "delta": delta}]}
            if said == "break":
                yield {"error": {"message": "Overloaded."}}
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        if "stream_options" in request:
            yield chunk | {"choices": [], "usage": USAGE}


def asking(text, **options):
    return {
        "model": "m",
        "messages": [{"role": "system", "content": "Mine."}, {"role": "user", "content": text}],
    } | options
