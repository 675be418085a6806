"""A help-centre search service on SQLite's full-text index. It knows nothing of ragci."""

import json
import os
import re
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

database = sqlite3.connect(":memory:")
database.execute("CREATE VIRTUAL TABLE help USING fts5(page UNINDEXED, body, tokenize=porter)")
for path in sorted(Path(__file__).with_name("docs").glob("*.md")):
    for paragraph in path.read_text(encoding="utf-8").split("\n\n")[1:]:
        database.execute("INSERT INTO help VALUES (?, ?)", (path.name, paragraph))


def search(query, limit, match):
    words = [f'"{word}"' for word in re.findall(r"\w+", query)] or ['""']
    rows = database.execute(
        "SELECT page, body FROM help(?) ORDER BY rank LIMIT ?",
        ((" AND " if match == "all" else " OR ").join(words), limit),
    )
    return {"results": [{"page": page, "snippet": body} for page, body in rows]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {os.environ['SEARCH_TOKEN']}":
            self.send_error(401)
            return
        body = json.dumps(search(request["q"], request["limit"], request["match"])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(HTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    with Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8321), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
