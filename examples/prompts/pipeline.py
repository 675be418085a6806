"""Answers questions about a ferry line. The prompt and the model are parameters."""

import json
import re
from functools import cached_property
from pathlib import Path

from openai import OpenAI

from ragci import Answer, Chunk

REPLY = {
    "type": "object",
    "properties": {"answer": {"type": "string"}},
    "required": ["answer"],
    "additionalProperties": False,
}


def words(text):
    return set(re.findall(r"\w{3,}", text.lower()))


class Pipeline:
    @cached_property
    def client(self):
        return OpenAI()

    def build_index(self, corpus, config):
        return [Chunk(line, page.doc_id) for page in corpus for line in page.text.splitlines()[2:]]

    def retrieve(self, query, index, config):
        ranked = sorted(index, key=lambda chunk: -len(words(chunk.text) & words(query)))
        return ranked[: config["top_k"]]

    def answer(self, query, trace, config):
        notes = "\n".join(chunk.text for chunk in trace.all_chunks)
        reply = self.client.chat.completions.create(
            model=config["model"],
            max_completion_tokens=300,
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": REPLY},
            },
            messages=[
                {"role": "system", "content": Path(config["prompt"]).read_text(encoding="utf-8")},
                {"role": "user", "content": f"Notes:\n{notes}\n\nQuestion: {query}"},
            ],
        )
        price, usage = config["prices"][config["model"]], reply.usage
        cost = price["input"] * usage.prompt_tokens + price["output"] * usage.completion_tokens
        text = json.loads(reply.choices[0].message.content)["answer"]
        return Answer(text, cost_usd=cost / 1e6)
