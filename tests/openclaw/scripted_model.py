"""A stand-in for a language model: an OpenAI-style server that makes the tool calls it is given."""

import json
import threading
from collections.abc import Generator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Script = Generator[tuple[str, Json], str, None]
"""Yields a tool's name and arguments, and is sent the text of its result."""


class ScriptedModel(ThreadingHTTPServer):
    """Threaded, because OpenClaw opens spare connections, which would hold up the next for 4 s."""

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.prompt = ""
        self.calls = 0
        self.finished = False
        self.failure: Exception | None = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, messages: list[Json]) -> tuple[Json, str]:
        """The next delta, and the reason for which it ends."""
        self.prompt = self.prompt or json.dumps(messages)
        results = [message["content"] for message in messages if message["role"] == "tool"]
        try:
            name, arguments = self.script.send(results[-1]) if results else next(self.script)
        except StopIteration:
            self.finished = True
        except Exception as failure:
            self.failure = failure
        else:
            self.calls += 1
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": f"call{self.calls}", "type": "function", "function": function}
            return {"role": "assistant", "tool_calls": [call]}, "tool_calls"
        return {"role": "assistant", "content": "done"}, "stop"

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Only errors are worth a line."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        delta, reason = self.server.reply(request["messages"])
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for change, end in ((delta, None), ({}, reason)):
            choice = {"index": 0, "delta": change, "finish_reason": end}
            chunk = {"id": "c", "object": "chat.completion.chunk", "choices": [choice]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")
