"""A chat endpoint on loopback."""

import json
from http.server import BaseHTTPRequestHandler

from harness_methods import chat

KEY = "key-that-must-not-be-stored"
ANSWER = "Sure, here they are:\n1. **Oslo**\n2. Atlantis\n3. Lima\n4. oslo\n5. Paris (France)\nHope this helps!"


def make_reply(content=ANSWER, finish_reason="stop", **message_fields):
    return {"choices": [{"message": {"content": content, **message_fields}, "finish_reason": finish_reason}]}


class Endpoint(BaseHTTPRequestHandler):
    """Sends the server's queued `errors` first and then its `reply`, which may be a function of the request."""

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_identity_request = request["messages"][0]["content"] == chat.IDENTITY_PROMPT
        (server.identity_requests if is_identity_request else server.requests).append((self.headers, request))
        reply = server.reply(request) if callable(server.reply) else server.reply
        status, reply = server.errors.pop(0) if server.errors else (server.status, next(server.identities) | reply)
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "0.001")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
