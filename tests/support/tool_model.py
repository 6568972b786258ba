"""A model for pi to call. It streams, reads the skill with a tool, and then answers by what it was shown."""

import json
import re
from http.server import BaseHTTPRequestHandler

from evolution.agents.chat import text_of
from tests.support.installation import serve_http


class ToolModel:
    def __init__(self, answer, rewrite=None):
        self.answer, self.rewrite, self.status = answer, rewrite, 200
        self.requests, self.reflections = [], []

    def turn(self, messages):
        """The next message: a call to read the skill, and after it the answer."""
        skill = re.search(r"<location>(.*?)</location>", messages[0]["content"])
        if skill and messages[-1]["role"] == "user":
            call = {"name": "read", "arguments": json.dumps({"path": skill[1]})}
            return {"tool_calls": [{"index": 0, "id": "call-1", "type": "function", "function": call}]}
        answer = self.answer(messages[0]["content"], text_of(messages[-1]["content"]), text_of(messages[1]["content"]))
        return {"content": answer}

    def serving(self):
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(model.status)
                self.end_headers()
                if model.status != 200:
                    self.wfile.write(b'{"error": {"message": "It is away."}}')
                elif request.get("stream"):
                    model.requests.append(request)
                    delta = model.turn(request["messages"])
                    choice = {
                        "index": 0,
                        "delta": delta,
                        "finish_reason": "stop" if "content" in delta else "tool_calls",
                    }
                    chunk = {"choices": [choice], "usage": {"prompt_tokens": 40, "completion_tokens": 10}}
                    self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())
                else:
                    model.reflections.append(request["messages"][-1]["content"])
                    self.wfile.write(
                        json.dumps(
                            {"choices": [{"message": {"content": model.rewrite(model.reflections[-1])}}]}
                        ).encode()
                    )

        return serve_http(Handler)
