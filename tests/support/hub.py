"""A local server that stands for the Hugging Face Hub."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


def commit_of(repository):
    return hashlib.sha1(repository.encode()).hexdigest()


def _entries(folder, paths):
    return [
        {
            "type": "file" if path.is_file() else "directory",
            "path": (name := path.relative_to(folder).as_posix()),
            "size": path.stat().st_size,
            "oid": commit_of(name),
        }
        for path in paths
        if path.exists()
    ]


def _answer(name, folder, rest, query):
    """Return the body for what follows a repository's name in a path, or None if there is none."""
    _, verb, _, inner = (rest + "///").split("/", 3)
    path = folder / inner.rstrip("/")
    if verb == "resolve":
        return path.read_bytes() if path.is_file() else None
    if verb == "tree":
        pattern = "**/*" if query.get("recursive", [""])[0].lower() == "true" else "*"
        listed = _entries(folder, sorted(path.glob(pattern)))
        return json.dumps(listed).encode() if path.is_dir() else None
    if verb == "paths-info":
        return json.dumps(_entries(folder, [folder / each for each in query["paths"]])).encode()
    files = [{"rfilename": e["path"]} for e in _entries(folder, folder.rglob("*.*"))]
    return json.dumps({"id": name, "sha": commit_of(name), "siblings": files}).encode()


@contextmanager
def local_hub(repositories):
    """Serve folders by repository name on loopback. Yields the address and the paths asked for.

    A repository that is called `gated` lists its files, and gives none.
    """
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, form = (
                urlsplit(self.path),
                self.rfile.read(int(self.headers["Content-Length"] or 0)),
            )
            asked.append(path := unquote(url.path))
            name, body = "", None
            for each, folder in repositories.items():
                _, found, rest = path.partition(f"/{each}")
                if found and rest[:1] in ("", "/"):
                    name, body = (
                        each,
                        _answer(each, folder, rest, parse_qs(url.query or form.decode())),
                    )
            if name.endswith("/gated") and "/resolve/" in path:
                self.send_response(401)
                self.send_header("X-Error-Code", "GatedRepo")
                self.send_header("Content-Length", "0")
                return self.end_headers()
            span = body and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
            self.send_response(404 if body is None else 206 if span else 200)
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound" if name else "RepoNotFound")
            self.send_header("ETag", json.dumps(hashlib.sha1(body or b"").hexdigest()))
            body = body[int(span[1]) : int(span[2]) + 1] if span else body or b""
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", commit_of(name))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()
