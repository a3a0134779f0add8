"""A model on the loopback that speaks OpenAI's Chat Completions, and answers as a function says."""

import json
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def reply(*steps):
    """Each step is a tool's name with its arguments. A string alone is the last word."""
    if isinstance(steps[0], str):
        message = {"role": "assistant", "content": steps[0]}
    else:
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in steps]
        calls = [{"id": f"call_{secrets.token_hex(4)}", "type": "function", "function": it} for it in functions]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [choice],
        "usage": usage,
    }


def results(request):
    """The text of each tool's message so far."""
    contents = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    return [it if isinstance(it, str) else "".join(part["text"] for part in it) for it in contents]


def _as_chunk(answer):
    (choice,) = answer["choices"]
    delta = choice.pop("message")
    for index, call in enumerate(delta.get("tool_calls", [])):
        call["index"] = index
    return {**answer, "object": "chat.completion.chunk", "choices": [{**choice, "delta": delta}]}


@contextmanager
def model(script):
    """Gives its base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not self.path.endswith("/chat/completions"):
                return self.send_error(404)
            answer, is_stream = script(request), request.get("stream")
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
            self.end_headers()
            text = f"data: {json.dumps(_as_chunk(answer))}\n\ndata: [DONE]\n\n" if is_stream else json.dumps(answer)
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
