"""Small model files, and a web server for them."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import numpy as np

HI = [{"role": "user", "content": "Hi"}]
TIDE = [
    {"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}
]


def labelled(label):
    """A template whose prompt for HI is `label:Hi`."""
    return label + ":{% for m in messages %}{{ m.content }}{% endfor %}"


def write_files(folder, files):
    """Each value is text, or data to be written as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return folder


def sample_gguf(path, template=None, tokens=("<s>", "</s>", "<eot>"), fill=lambda writer: None, **options):
    """Written by the `gguf` package. The last three tokens are BOS, EOS and the end of a turn."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_context_length(4096)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types([3 if token.startswith("<") else 1 for token in tokens])
    writer.add_bos_token_id(len(tokens) - 3)
    writer.add_eos_token_id(len(tokens) - 2)
    writer.add_eot_token_id(len(tokens) - 1)
    if template:
        writer.add_chat_template(template)
    fill(writer)
    for number in range(3):
        writer.add_tensor(f"t{number}", np.arange(number, 100, dtype="f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


class _Files(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append((self.command, path, self.headers))
        if path not in self.server.files:
            return self.send_error(404)
        data = self.server.files[path]
        asked = self.server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, end = (int(asked[1]), min(int(asked[2]) + 1, len(data))) if asked else (0, len(data))
        self.send_response(200 if not asked else 206 if start < len(data) else 416)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
        self.send_header("Content-Length", str(max(end - start, 0)))
        self.end_headers()
        try:
            for offset in range(start, end, 1 << 16):
                self.server.sent += self.wfile.write(data[offset : min(offset + (1 << 16), end)])
        except OSError:
            pass  # the client has what it needs

    def log_message(self, *arguments):
        pass


@contextmanager
def file_server(files, ranges=True):
    """Serves {path: bytes} on loopback. The server has `url`, `requests`, and `sent` in bytes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Files) as server:
        server.files, server.ranges, server.requests, server.sent = files, ranges, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
