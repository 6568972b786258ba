"""Stand-ins for a model: one in memory, and one behind a local port."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from evolution.agents.chat import Reply


class Scripted:
    """Gives its replies in turn, and the last one from then on."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.asked = []

    def ask(self, messages, **options):
        self.asked.append((messages, options))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, Reply) else Reply(reply)

    def close(self):
        pass


class Waits(threading.Event):
    """Notes each wait, and returns at once."""

    def __init__(self):
        super().__init__()
        self.seconds = []

    def wait(self, timeout=None):
        self.seconds.append(timeout)
        return self.is_set()


@dataclass
class Answer:
    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    manner: str = "prompt"  # or silent, trickling, broken


@dataclass
class Request:
    path: str
    headers: dict
    body: dict


def completion(content="Hello", *, finish_reason="stop", refusal=None, **rest):
    choice = {"message": {"role": "assistant", "content": content, "refusal": refusal}, "finish_reason": finish_reason}
    return Answer({"choices": [choice], **rest})


def failure(status, message, *, headers=None, **rest):
    return Answer({"error": {"message": message, **rest}}, status, headers or {})


class Server(ThreadingHTTPServer):
    """Gives its answers in turn, and the last one from then on. An answer can be a function of the request."""

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers = list(answers)
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.requests.append(request)
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        with suppress(ConnectionError):
            self.answer(answer(request) if callable(answer) else answer)

    def answer(self, answer):
        if answer.manner == "silent":
            self.server.closing.wait()
            return
        is_text = isinstance(answer.body, str)
        data = (answer.body if is_text else json.dumps(answer.body)).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Type": "text/plain" if is_text else "application/json", **answer.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data) if answer.manner == "prompt" else 10**6))
        self.end_headers()
        self.wfile.write(data)
        while answer.manner == "trickling" and not self.server.closing.wait(0.01):
            self.wfile.write(b" ")
