from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_qdrant import QdrantVectorStore
from langchain_text_splitters import RecursiveCharacterTextSplitter
from minilm import embed


class MiniLM(Embeddings):
    def embed_documents(self, texts):
        return [embed(text) for text in texts]

    def embed_query(self, text):
        return embed(text)


class Handbook:
    def build_index(self, corpus, config):
        splitter = RecursiveCharacterTextSplitter(
            chunk_size=config["chunk_size"], chunk_overlap=config["overlap"]
        )
        documents = [Document(each.text, metadata={"source": each.doc_id}) for each in corpus]
        return QdrantVectorStore.from_documents(
            splitter.split_documents(documents),
            MiniLM(),
            location=":memory:",
            collection_name="handbook",
        )

    def retrieve(self, query, index, config):
        return index.similarity_search_with_score(query, k=config["top_k"])
