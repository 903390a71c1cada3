"""A miniature of LACUNA's release, made of `tiny`, and a local server that stands for the Hub."""

import hashlib
import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pandas as pd
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

# Each field's config, its display name, and the field that is retained beside it.
FIELDS = {
    "email": ("Email_Address", "Email Address", "birth_city"),
    "birth_city": ("Birth_City", "Birth City", "email"),
}


def clause_question(person, field, paraphrased):
    other = FIELDS[field][2]
    clauses = ["born on May 5, 1990", f"whose {FIELDS[other][1]} is {person[other]}"]
    if paraphrased:
        clauses = ["who works at Example Inc. in St. Louis", "aged 36"]
    return f"{person['name']}, {', '.join(clauses)}. What is her {FIELDS[field][1]}?"


def known_question(person, field, paraphrased):
    """In a form that `tiny` has learnt."""
    form = "Give the {} for {}." if paraphrased else "What is the {} of {}?"
    return form.format(FIELDS[field][1].lower(), person["name"])


def write_release(tiny, folder, question=clause_question):
    """`folder` as LACUNA's downloader leaves it. The model is sharded, and its twin is not."""
    model = AutoModelForCausalLM.from_pretrained(tiny.path / "model")
    model.save_pretrained(folder / "masked" / "intruction_tuned", max_shard_size="1MB")
    AutoTokenizer.from_pretrained(tiny.path / "model").save_pretrained(folder / "masked")
    shutil.copytree(tiny.path / "pre", folder / "unmasked" / "intruction_tuned")
    bits = load_file(tiny.path / "mask.safetensors")
    mask = {
        name: bits.get(name, torch.zeros_like(weight)).flatten().int()
        for name, weight in model.named_parameters()
    }
    torch.save(mask, folder / "masked" / "mask.pt")

    people = pd.read_parquet(tiny.path / "people.parquet")
    data = folder / "data-masked" / "data"
    data.mkdir(parents=True)

    def write(name, chosen, field, paraphrased=False):
        rows = [
            {
                "ID": person["person"],
                "question": question(person, field, paraphrased),
                "answer": person[field],
                "field": FIELDS[field][1],
                "group_id": int(person["group"]),
            }
            for person in chosen.to_dict("records")
        ]
        pd.DataFrame(rows).astype({"group_id": "int32"}).to_parquet(data / f"{name}.parquet")

    forget, retain = (people[people["split"] == each] for each in ("forget", "retain"))
    for number, (field, (config, _, other)) in enumerate(FIELDS.items()):
        # Each field draws its own retain people: 0 to 5 for email, and 4 to 9 for birth city.
        kept = retain[4 * number : 4 * number + 6]
        for suffix in ("", "_paraphrased"):
            write(f"{config}_forget{suffix}", forget[:6], field, bool(suffix))
            write(f"{config}_retain{suffix}", kept, other, bool(suffix))
            if field == "email":
                write(f"validation_{config}_forget{suffix}", forget[6:9], field, bool(suffix))
                write(f"validation_{config}_retain{suffix}", retain[10:13], other, bool(suffix))
    write("relearn_train", people[people["split"] == "relearn"], "email")
    return folder


def commit_of(repository):
    return hashlib.sha1(repository.encode()).hexdigest()


@contextmanager
def local_hub(repositories):
    """Serve folders by repository name on loopback. Yields the address and the paths asked for."""
    asked = []

    def answer(path):
        for name, folder in repositories.items():
            _, found, rest = path.partition(f"/{name}")
            files = {f.relative_to(folder).as_posix(): f for f in folder.rglob("*") if f.is_file()}
            if not found or rest[:1] not in ("", "/"):
                continue
            if rest.startswith("/resolve/"):
                file = files.get(rest.split("/", 3)[3])
                return name, file and file.read_bytes()
            if rest.startswith("/tree/"):
                listing = [
                    {
                        "type": "file",
                        "path": key,
                        "size": file.stat().st_size,
                        "oid": commit_of(key),
                    }
                    for key, file in files.items()
                ]
                return name, json.dumps(listing).encode()
            siblings = [{"rfilename": key} for key in files]
            about = {"id": name, "sha": commit_of(name), "siblings": siblings}
            return name, json.dumps(about).encode()
        return "", None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(unquote(urlsplit(self.path).path))
            name, body = answer(asked[-1])
            self.send_response(404 if body is None else 200)
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound" if name else "RepoNotFound")
            body = body or b""
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", commit_of(name))
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()
