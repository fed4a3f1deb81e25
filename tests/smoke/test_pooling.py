"""Embeddings and scores. Each query has one document that any retrieval model ranks first."""

import math

import pytest

DOCUMENTS = {
    "What is the capital of France?": "Paris is the capital of France.",
    "How do I bake bread?": "To bake bread, knead flour, water, salt and yeast, let it rise, and put it in a hot oven.",
    "Which planet is the largest?": "Jupiter is the biggest planet in the solar system, and a giant made of gas.",
    "Who composed nine symphonies while going deaf?": "Beethoven wrote his music although he could no longer hear.",
    "My automobile will not start.": "A flat battery is the usual reason why a car engine fails to turn over.",
    "Tips for raising a puppy": "Young dogs need training, play and regular meals.",
}
TEXTS = list(DOCUMENTS.values())


def embed(server, texts):
    return [item["embedding"] for item in server.post("/v1/embeddings", input=texts)["data"]]


def score(server, query, texts):
    return [item["score"] for item in server.post("/score", queries=query, documents=texts)["data"]]


def cosine(one, other):
    return sum(a * b for a, b in zip(one, other)) / math.hypot(*one) / math.hypot(*other)


def best(values):
    return values.index(max(values))


@pytest.mark.embed
def test_a_query_lies_nearest_to_its_document(server):
    documents = embed(server, TEXTS)
    nearest = [best([cosine(query, document) for document in documents]) for query in embed(server, list(DOCUMENTS))]
    assert nearest == list(range(len(TEXTS)))


@pytest.mark.embed
def test_an_embedding_does_not_depend_on_its_batch(server):
    for text, batched in zip(TEXTS, embed(server, TEXTS)):
        assert cosine(embed(server, [text])[0], batched) > 0.995


@pytest.mark.score
def test_rerank_puts_the_answer_first(server):
    for query, document in DOCUMENTS.items():
        results = server.post("/rerank", query=query, documents=TEXTS)["results"]
        assert TEXTS[results[0]["index"]] == document


@pytest.mark.score
def test_a_score_does_not_depend_on_its_batch(server):
    query = next(iter(DOCUMENTS))
    batched = score(server, query, TEXTS)
    assert best(batched) == 0
    assert [score(server, query, [text])[0] for text in TEXTS] == pytest.approx(batched, rel=0.03, abs=0.03)


@pytest.mark.classes
def test_classes_depend_on_the_text_and_not_on_its_batch(server):
    def classes(texts):
        rows = [item["data"] for item in server.post("/pooling", input=texts)["data"]]
        return [[value for token in row for value in token] if isinstance(row[0], list) else row for row in rows]

    batched = classes(TEXTS)
    assert batched[0] != batched[1]
    for text, values in zip(TEXTS, batched):
        assert classes([text])[0] == pytest.approx(values, rel=0.03, abs=0.03)
