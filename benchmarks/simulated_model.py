"""Serves the simulated ticket router as an OpenAI-compatible model: python benchmarks/simulated_model.py PORT SECONDS

Each answer takes SECONDS. The model named `reflect` rewrites prompts, and any other routes tickets.
"""

import argparse
import json
import random
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ticket_worlds import World

WORLD = World()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    latency = 0.0

    def do_GET(self) -> None:
        self.answer({})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        first, last = (request["messages"][place]["content"] for place in (0, -1))
        text = WORLD.reflect(last, random.Random(last)) if request["model"] == "reflect" else WORLD.answer(first, last)
        time.sleep(self.latency)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        self.answer({"id": "simulated", "object": "chat.completion", "model": request["model"], "choices": [choice]})

    def answer(self, document: dict[str, Any]) -> None:
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    # The default of 5 would make a burst of new connections wait a second.
    request_queue_size = 128


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("seconds", type=float)
    options = parser.parse_args()
    Handler.latency = options.seconds
    Server(("127.0.0.1", options.port), Handler).serve_forever()
