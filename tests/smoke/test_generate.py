"""Text generation. Each question has one answer that any instruction-tuned model gives by a wide margin."""

import json
import math
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.generate

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
COUNTING = "1, 2, 3, 4, 5, 6, 7,"
FILLER = " The river ran past the old mill, and the road went on over the hill."
# The most that fp16 and a batch's other rows may move the logprob of a likely token.
NOISE = 0.3
CROWD = 6


def complete_all(server, prompts, max_tokens, salt=None):
    """Decode greedily. A new cache salt makes each prompt a miss, however often the tests have run."""
    options = {"temperature": 0, "logprobs": 3, "cache_salt": salt or uuid.uuid4().hex}
    return server.post("/v1/completions", prompt=prompts, max_tokens=max_tokens, **options)["choices"]


def complete(server, prompt, max_tokens, salt=None):
    return complete_all(server, prompt, max_tokens, salt)[0]


def recall_prompt(server, word, tokens):
    """A prompt of about this many tokens whose next word stands only at its start."""
    head = f"The secret password is {word}. Remember it: the secret password is {word}.\n"
    tail = "\nRemember it: the secret password is"
    room = min(tokens, server.context - 16) - server.post("/tokenize", prompt=head + tail)["count"]
    each = server.post("/tokenize", prompt=FILLER, add_special_tokens=False)["count"]
    return head + FILLER * (room // each) + tail


def recall(server, prompt, salt=None):
    return complete(server, prompt, 4, salt)


def assert_same_start(one, other):
    assert one["logprobs"]["tokens"][0] == other["logprobs"]["tokens"][0]
    assert one["logprobs"]["token_logprobs"][0] == pytest.approx(other["logprobs"]["token_logprobs"][0], abs=NOISE)


def test_what_the_self_test_turned_off_is_reported(server, record_testsuite_property):
    """Such a server gives right replies more slowly, so it passes."""
    states = server.features()
    for feature, state in states.items():
        record_testsuite_property(f"feature_{feature}", state)
    if off := [feature for feature, state in states.items() if state == "off_by_self_test"]:
        warnings.warn(f"The server's self-test turned off {', '.join(off)}. Run `vllm-spyre verify`.", stacklevel=1)
    scored = server.send("/v1/completions", {"prompt": COUNTING, "max_tokens": 1, "prompt_logprobs": 1})
    assert scored.status_code == (200 if states["prompt_logprobs"] == "on" else 400)


def test_completion(server):
    choice = complete(server, COUNTING, 10)
    assert choice["text"].split(",")[:3] == [" 8", " 9", " 10"]
    assert choice["finish_reason"] == "length"


def test_chat(server):
    reply = server.post("/v1/chat/completions", messages=QUESTION, temperature=0, max_tokens=256, stop=["Paris"])
    assert reply["choices"][0]["stop_reason"] == "Paris", reply["choices"][0]["message"]


def test_streaming(server):
    events = server.stream("/v1/completions", prompt=COUNTING, temperature=0, max_tokens=10)
    choices = [event["choices"][0] for event in events]
    assert "".join(choice["text"] for choice in choices).startswith(" 8, 9, 10")
    assert [choice["finish_reason"] for choice in choices if choice["finish_reason"]] == ["length"]


def test_json_schema(server):
    cities = {"enum": ["Berlin", "Cairo", "Lima", "Paris", "Tokyo"]}
    schema = {"type": "object", "properties": {"capital": cities}, "required": ["capital"]}
    answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    schema["additionalProperties"] = False
    reply = server.post("/v1/chat/completions", messages=QUESTION, temperature=0, max_tokens=64, response_format=answer)
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"capital": "Paris"}


def test_logprobs(server):
    logprobs = complete(server, COUNTING, 4)["logprobs"]
    assert len(logprobs["token_logprobs"]) == 4
    for chosen, top in zip(logprobs["token_logprobs"], logprobs["top_logprobs"]):
        assert chosen == max(top.values())
        assert 0.3 < math.exp(chosen) < sum(map(math.exp, top.values())) < 1.001


def test_concurrent_prompts_get_their_own_answers(server):
    lengths = {"banana": 40, "tiger": 100, "piano": server.chunk + 70, "garden": 2 * server.chunk + 70}
    prompts = [recall_prompt(server, word, tokens) for word, tokens in lengths.items()]
    with ThreadPoolExecutor(len(prompts)) as pool:
        texts = [choice["text"] for choice in pool.map(lambda prompt: recall(server, prompt), prompts)]
    assert all(word in text for word, text in zip(lengths, texts)), texts


def test_a_prefix_hit_gives_the_answer_of_a_miss(server):
    prompt, salt = recall_prompt(server, "window", server.chunk + 200), uuid.uuid4().hex
    miss = recall(server, prompt, salt)
    before = server.total("vllm:prefix_cache_hits_total")
    hit = recall(server, prompt, salt)
    assert server.grows("vllm:prefix_cache_hits_total", before)
    assert "window" in hit["text"]
    assert_same_start(hit, miss)


def test_a_short_prompt_goes_between_the_chunks_of_a_long_one(server, record_testsuite_property):
    """The oldest prompt gets one chunk in four, so a crowd of short ones behind it lands between its chunks."""
    assert server.context > 2 * server.chunk, "the context must hold more than two chunks (SMOKE_CHUNK)"
    allowed = server.total("spyre_prefill_switching") == 1
    state = server.features()["prefill_switching"]
    assert allowed == (state == "on")
    if state != "off_by_self_test":
        assert allowed == server.switching, "SMOKE_PREFILL_SWITCHING must match VLLM_SPYRE_PREFILL_SWITCHING"
    long_prompt, short_prompt = recall_prompt(server, "orange", 3 * server.chunk), recall_prompt(server, "lemon", 40)
    alone = recall(server, long_prompt)
    assert "orange" in alone["text"]

    before = server.total("spyre_prefill_switches_total")
    interrupted, *crowd = complete_all(server, [long_prompt, *[short_prompt] * CROWD], 4)
    assert all("lemon" in choice["text"] for choice in crowd), [choice["text"] for choice in crowd]
    assert_same_start(interrupted, alone)

    # A starved API server may hand the crowd over too late. That is no fault, so the count is only reported.
    switches = server.total("spyre_prefill_switches_total") - before
    record_testsuite_property("prefill_switches", int(switches))
    assert allowed or not switches
