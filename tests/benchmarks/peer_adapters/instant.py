"""Ten chunks of 400 characters at once. It misses every fifth question's passage."""

from ragci.contract import Chunk, RetrievalTrace, Step, adapter

TEXT = "A sentence that stands in for a chunk.  " * 10


@adapter(primary_metric="recall@10")
class Instant:
    def build_index(self, corpus, config):
        return None

    def retrieve(self, query, index, config):
        number = int(query.split()[-1])
        first = number + 1 if number % 5 == 0 else number - number % 7
        chunks = [
            Chunk(text=TEXT, doc_id=f"d{first + rank}", char_start=0, char_end=len(TEXT))
            for rank in range(10)
        ]
        return RetrievalTrace(steps=[Step(query=query, chunks=chunks)])
