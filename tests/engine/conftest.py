from tests.llm.server import server  # noqa: F401
