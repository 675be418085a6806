from llama_index.core import Document, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.postprocessor import SimilarityPostprocessor
from minilm import embed


class MiniLM(BaseEmbedding):
    def _get_text_embedding(self, text):
        return embed(text)

    def _get_query_embedding(self, query):
        return embed(query)

    async def _aget_query_embedding(self, query):
        return embed(query)


class Runbooks:
    def build_index(self, corpus, config):
        return VectorStoreIndex.from_documents(
            [Document(id_=each.doc_id, text=each.text) for each in corpus],
            transformations=[SentenceSplitter(chunk_size=config["chunk_tokens"], chunk_overlap=0)],
            embed_model=MiniLM(),
        )

    async def retrieve(self, query, index, config):
        nodes = await index.as_retriever(similarity_top_k=config["top_k"]).aretrieve(query)
        return SimilarityPostprocessor(similarity_cutoff=config["cutoff"]).postprocess_nodes(nodes)
