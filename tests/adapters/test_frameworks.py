"""The real libraries' objects, returned as they are. `.ci/steps/72-examples.sh` installs them."""

from typing import TypedDict

import pytest

import ragci
from ragci.adapters.replies import to_answer, to_retrieval
from ragci.errors import QuestionError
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


def langchain_agent(*replies, **options):
    from langchain.agents import create_agent
    from langchain_core.documents import Document
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.tools import tool

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    @tool(response_format="content_and_artifact")
    def search(query: str):
        """Search the documents."""
        return query, [Document(f"about {query}", metadata={"source": f"{query}.md"})]

    return create_agent(
        Scripted(messages=iter(replies), disable_streaming=True), [search], **options
    )


def test_langchain_agents():
    from langchain_core.messages import AIMessage

    usage = {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
    searches = [
        AIMessage("", tool_calls=[{"name": "search", "args": {"query": q}, "id": q}])
        for q in ("fox", "sea")
    ]
    agent = langchain_agent(*searches, AIMessage("yes", usage_metadata=usage))
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    state = agent.invoke({"messages": [*history, {"role": "user", "content": "Is it?"}]})
    assert to_answer(state) == ragci.Answer("yes", tokens=ragci.TokenUsage(3, 1))
    assert [step.query for step in to_retrieval(state, "q").steps] == ["fox", "sea"]
    assert [doc_id for _, doc_id, *_ in chunks(state)] == ["fox.md", "sea.md"]
    for unfinished in (-1, -2, 3):
        with pytest.raises(QuestionError, match="before it answered"):
            to_answer({"messages": state["messages"][:unfinished]})


def test_langchain_outputs_and_streams():
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.runnables import RunnableParallel

    model = GenericFakeChatModel(messages=iter(["yes it is"] * 4))
    text = model | StrOutputParser()
    replies = [RunnableParallel({key: text}).invoke("q") for key in ("output", "output_text")]
    replies += [model.stream("q"), text.astream("q")]
    assert [to_answer(reply).text for reply in replies] == ["yes it is"] * 4


@pytest.mark.parametrize("is_async", [False, True])
def test_llamaindex_streams_and_agents(is_async):
    from llama_index.core import Document, SummaryIndex
    from llama_index.core.agent.workflow import AgentOutput
    from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
    from llama_index.core.llms import ChatMessage, MockLLM

    from ragci.adapters.python import wait_for

    llm = MockLLM(max_tokens=3)
    index = SummaryIndex.from_documents([Document(text="red fox", id_="a.md")])
    engine = index.as_query_engine(llm=llm, streaming=True)
    simple = SimpleChatEngine.from_defaults(llm=llm)
    context = ContextChatEngine.from_defaults(index.as_retriever(), llm=llm)
    if is_async:
        calls = engine.aquery("q"), simple.astream_chat("q"), context.astream_chat("q")
        streams = [wait_for(call, 30) for call in calls]
    else:
        streams = [engine.query("q"), simple.stream_chat("q"), context.stream_chat("q")]
    assert [to_answer(stream).text.split() for stream in streams] == [["text"] * 3] * 3
    assert chunks(streams[0])[0][:2] == ("red fox", "a.md")
    output = AgentOutput(response=ChatMessage("yes", role="assistant"), current_agent_name="a")
    assert to_answer(output).text == "yes"


def test_haystack_agents():
    from haystack import Pipeline, component
    from haystack.components.agents import Agent
    from haystack.dataclasses import ChatMessage

    @component
    class Scripted:
        @component.output_types(replies=list[ChatMessage])
        def run(self, messages: list[ChatMessage], tools=None):
            return {"replies": [ChatMessage.from_assistant("yes")]}

    asked, pipeline = {"messages": [ChatMessage.from_user("Is it?")]}, Pipeline()
    pipeline.add_component("agent", Agent(chat_generator=Scripted()))
    replies = Agent(chat_generator=Scripted()).run(**asked), pipeline.run({"agent": asked})
    assert [to_answer(reply).text for reply in replies] == ["yes", "yes"]
    with pytest.raises(QuestionError, match="before it answered"):
        to_answer({"last_message": asked["messages"][0]})


ASKED = {"messages": [("user", "Is it?")]}
STREAM_MODES = [None, "values", "messages", ["updates", "messages", "custom"]]


def calling(name, **arguments):
    from langchain_core.messages import AIMessage

    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])


def assert_is_whole(call, found="about fox"):
    assert to_answer(call()).text == "yes it is"
    assert [text for text, *_ in chunks(call())] == [found]


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("mode", STREAM_MODES)
def test_an_agents_stream_is_what_it_would_return(mode, version):
    def agent():
        return langchain_agent(calling("search", query="fox"), "yes it is")

    assert_is_whole(lambda: agent().invoke(ASKED, version=version))
    assert_is_whole(lambda: agent().stream(ASKED, stream_mode=mode, version=version))
    assert_is_whole(lambda: agent().stream(ASKED, stream_mode=mode, subgraphs=True))
    assert_is_whole(lambda: agent().astream(ASKED, stream_mode=mode, version=version))
    assert_is_whole(lambda: agent().astream_events(ASKED))


def test_an_agents_tokens_are_joined():
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

    agent = create_agent(GenericFakeChatModel(messages=iter(["yes it is"])))
    assert to_answer(agent.stream(ASKED, stream_mode="messages")).text == "yes it is"


@pytest.mark.parametrize("mode", ["values", "updates"])
def test_a_graph_of_ones_own(mode):
    from langchain_core.documents import Document
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.types import interrupt

    class State(TypedDict):
        question: str
        context: list
        answer: str

    def graph(write, **options):
        steps = [("find", lambda _: {"context": [Document("about fox")]}), ("write", write)]
        return StateGraph(State).add_sequence(steps).set_entry_point("find").compile(**options)

    answering = graph(lambda _: {"answer": "yes it is"})
    assert_is_whole(lambda: answering.stream({"question": "q"}, stream_mode=mode))
    assert_is_whole(lambda: answering.invoke({"question": "q"}, version="v2"))
    waiting = graph(lambda _: interrupt("May I?"), checkpointer=InMemorySaver())
    for call in (waiting.invoke, waiting.stream):
        with pytest.raises(QuestionError, match="interrupted"):
            to_answer(call({"question": "q"}, {"thread_id": 1}, version="v2"))


def test_a_retrieval_chains_stream():
    from langchain_classic.chains import create_retrieval_chain
    from langchain_classic.chains.combine_documents import create_stuff_documents_chain
    from langchain_core.documents import Document
    from langchain_core.language_models.fake_chat_models import FakeListChatModel
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.runnables import RunnableLambda

    prompt = ChatPromptTemplate.from_template("{context} {input}")
    writer = create_stuff_documents_chain(FakeListChatModel(responses=["yes it is"]), prompt)
    chain = create_retrieval_chain(RunnableLambda(lambda _: [Document("about fox")]), writer)
    assert_is_whole(lambda: chain.stream({"input": "q"}))
    assert_is_whole(lambda: chain.astream({"input": "q"}))


def test_an_agent_with_a_structured_answer():
    from langchain.agents.structured_output import ToolStrategy
    from pydantic import BaseModel

    class Reply(BaseModel):
        answer: str
        confidence: float

    def agent(*searches):
        reply = calling("Reply", answer="yes it is", confidence=1)
        return langchain_agent(*searches, reply, response_format=ToolStrategy(Reply))

    assert_is_whole(lambda: agent(calling("search", query="fox")).invoke(ASKED))
    assert_is_whole(lambda: agent(calling("search", query="fox")).stream(ASKED))
    assert chunks(agent().invoke(ASKED)) == []


def test_haystacks_answer_builder():
    from haystack import Document
    from haystack.components.builders import AnswerBuilder

    built = AnswerBuilder().run("q", ["yes it is"], documents=[Document(content="about fox")])
    for reply in (built, {"answer_builder": built}, built["answers"], built["answers"][0]):
        assert_is_whole(lambda reply=reply: reply)
