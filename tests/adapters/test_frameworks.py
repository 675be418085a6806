"""The real libraries' objects, returned as they are. `.ci/steps/72-examples.sh` installs them."""

import pytest

import ragci
from ragci.adapters.replies import to_answer, to_retrieval
from ragci.core.errors import QuestionError
from tests.support import ROOT

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples" / "langchain"


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("HAYSTACK_TELEMETRY_ENABLED", "false")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


def chunks(reply):
    return [(c.text, c.doc_id, c.char_start, c.score) for c in to_retrieval(reply, "q").all_chunks]


def langchain_pieces(document, named):
    from langchain_core.documents import Document
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    splitter = RecursiveCharacterTextSplitter(
        chunk_size=200, chunk_overlap=40, add_start_index=True
    )
    metadata = {"source": document.doc_id} if named else {}
    return [
        (piece.page_content, piece)
        for piece in splitter.split_documents([Document(document.text, metadata=metadata)])
    ]


def llamaindex_pieces(document, named):
    from llama_index.core import Document
    from llama_index.core.node_parser import HierarchicalNodeParser, get_leaf_nodes
    from llama_index.core.schema import NodeWithScore

    # Leaves count their offsets from their parent, and not from the document.
    parser = HierarchicalNodeParser.from_defaults(chunk_sizes=[128, 64], chunk_overlap=0)
    source = Document(text=document.text, **({"id_": document.doc_id} if named else {}))
    leaves = get_leaf_nodes(parser.get_nodes_from_documents([source]))
    return [(leaf.text, NodeWithScore(node=leaf, score=0.5)) for leaf in leaves]


def haystack_pieces(document, named):
    from haystack import Document
    from haystack.components.preprocessors import DocumentCleaner, DocumentSplitter

    source = Document(content=document.text, meta={"file_path": document.doc_id} if named else {})
    splitter = DocumentSplitter(split_by="word", split_length=30)
    pieces = splitter.run(DocumentCleaner().run([source])["documents"])["documents"]
    return [(piece.content, piece) for piece in pieces]


@pytest.mark.parametrize("corpus_given", [True, False])
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("split", [langchain_pieces, llamaindex_pieces, haystack_pieces])
def test_objects_score_as_their_text_does(split, named, corpus_given):
    paths = sorted((EXAMPLE / "docs").iterdir())
    documents = [ragci.contract.Document(p.name, p.read_text(encoding="utf-8")) for p in paths]
    pieces = [piece for document in documents for piece in split(document, named)]

    def scores(part):
        class Overlap:
            def retrieve(self, query, index, config):
                words = set(query.split())
                best = sorted(pieces, key=lambda piece: -len(words & set(piece[0].split())))
                return [piece[part] for piece in best[:5]]

        corpus = EXAMPLE / "docs" if corpus_given else None
        result = ragci.evaluate(Overlap(), EXAMPLE / "golden.jsonl", corpus, metrics=["recall@5"])
        assert not result.warnings
        return result.scores("recall@5")

    assert scores(1) == scores(0)
    assert 0.3 < sum(scores(0)) / 32 < 1


def test_langchain_chains_and_messages():
    from langchain_core.documents import Document
    from langchain_core.messages import AIMessage

    document = Document("text", id="chunk-1", metadata={"source": "a.md", "start_index": 7})
    assert chunks([(document, 0.5)]) == [("text", "a.md", 7, 0.5)]
    result = {"input": "q", "context": [document], "answer": "yes"}
    assert (chunks(result), to_answer(result).text) == ([("text", "a.md", 7, None)], "yes")
    usage = {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
    answer = to_answer(AIMessage([{"type": "text", "text": "yes"}], usage_metadata=usage))
    assert (answer.text, answer.tokens) == ("yes", ragci.TokenUsage(3, 1))
    with pytest.raises(QuestionError):
        chunks(document)


def test_llamaindex_responses():
    from llama_index.core.base.response.schema import Response
    from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse
    from llama_index.core.schema import MediaResource, Node, NodeWithScore

    node = Node(text_resource=MediaResource(text="text"), metadata={"file_name": "a.md"})
    response = Response("yes", [NodeWithScore(node=node, score=0.0)])
    assert chunks(response) == [("text", "a.md", None, 0.0)]
    replies = response, CompletionResponse(text="yes"), ChatResponse(message=ChatMessage("yes"))
    assert {to_answer(reply).text for reply in replies} == {"yes"}
    with pytest.raises(QuestionError):
        to_answer(Response(None))


def test_haystack_pipelines():
    from haystack import Document, GeneratedAnswer, Pipeline
    from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
    from haystack.dataclasses import ChatMessage
    from haystack.document_stores.in_memory import InMemoryDocumentStore

    store, pipeline = InMemoryDocumentStore(), Pipeline()
    store.write_documents([Document(id="a.md", content="red fox"), Document(content="blue sea")])
    pipeline.add_component("retriever", InMemoryBM25Retriever(store, top_k=1))
    result = pipeline.run({"retriever": {"query": "fox"}})
    assert chunks(result) == [("red fox", "a.md", None, result["retriever"]["documents"][0].score)]
    with pytest.raises(QuestionError, match="retriever and ranker"):
        chunks(result | {"ranker": result["retriever"]})
    replies = [
        {"llm": {"replies": [ChatMessage.from_assistant("yes")]}},
        {"answers": [GeneratedAnswer("yes", "q", [])]},
    ]
    assert {to_answer(reply).text for reply in replies} == {"yes"}
