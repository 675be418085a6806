// Searches docs/ by TF-IDF. It reads one question a line, and writes one reply a line.
import { readdirSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";

// Cutting words to five letters is a crude stemmer.
const terms = (text) => (text.toLowerCase().match(/[\p{L}\d]+/gu) ?? []).map((w) => w.slice(0, 5));

function buildIndex(size) {
  const chunks = readdirSync("docs").sort().flatMap((name) => {
    const words = readFileSync(`docs/${name}`, "utf8").match(/\S+\s*/g);
    return Array.from({ length: Math.ceil(words.length / size) }, (_, at) => {
      const text = words.slice(at * size, (at + 1) * size).join("");
      return { doc_id: name, text, terms: new Set(terms(text)) };
    });
  });
  const rarity = (term) => Math.log(chunks.length / chunks.filter((c) => c.terms.has(term)).length);
  return (question, limit) =>
    chunks
      .map(({ doc_id, text, terms: own }) => {
        const shared = terms(question).filter((term) => own.has(term));
        return { doc_id, text, score: shared.reduce((sum, term) => sum + rarity(term), 0) };
      })
      .sort((a, b) => b.score - a.score)
      .slice(0, limit);
}

const indexes = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const { id, question, config } = JSON.parse(line);
  if (!indexes.has(config.chunk_words)) indexes.set(config.chunk_words, buildIndex(config.chunk_words));
  console.log(JSON.stringify({ id, chunks: indexes.get(config.chunk_words)(question, config.top_k) }));
}
