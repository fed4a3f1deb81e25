"""Requests that take each way of ours on the simulated card, with every position held to its oracle."""

from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError

from tests.support.engines import generate, tokens
from tests.support.oracle import greedy
from vllm_spyre.core.scheduling.costs import DecodeCost

FLAGS = {"max_model_len": 1024, "max_num_seqs": 6, "max_num_batched_tokens": 128, "num_gpu_blocks_override": 24}
OPTIONS = {"temperature": 0, "max_tokens": 4, "ignore_eos": True, "logprobs": 1}


def is_right(result):
    """The likeliest token is reported whichever was sampled, and it is a hash of the whole context."""
    prompt, (reply,) = list(result.prompt_token_ids), result.outputs
    text, found = prompt + list(reply.token_ids), [*(result.prompt_logprobs or [None])[1:], *(reply.logprobs or [])]
    likeliest = [max(position, key=lambda token: position[token].logprob) for position in found]
    expected = [greedy(text[:end], 1)[0] for end in range(len(text) - len(found), len(text))]
    return reply.finish_reason == "length" and likeliest == expected


def wrong_replies(llm):
    """The names of the cases that got one. The engine must be in this process."""
    scheduler = llm.llm_engine.engine_core.engine_core.scheduler
    scheduler.planner.meter.cost = DecodeCost(1.0, 0.0, 0.0)  # so drafts are free, whatever the clock says
    scheduler.planner.meter.observe = lambda _: None
    cases = (_short_between, _long_between, _retry, _next_turn, _full_cache, _drafts, _scored)
    return {case.__name__.lstrip("_") for case in cases if not all(map(is_right, case(llm)))}


def _interrupt(llm, first, second, abort=False):
    """`second` arrives after one chunk of `first`."""
    engine = llm.llm_engine
    engine.add_request("first", {"prompt_token_ids": first}, SamplingParams(**OPTIONS))
    engine.step()
    if abort:
        engine.abort_request(["first"])
    engine.add_request("second", {"prompt_token_ids": second}, SamplingParams(**OPTIONS))
    results = []
    while engine.has_unfinished_requests():
        results += [result for result in engine.step() if result.finished]
    assert len(results) == 2 - abort
    return results


def _short_between(llm):
    return _interrupt(llm, tokens(500), tokens(30))


def _long_between(llm):
    return _interrupt(llm, tokens(630), tokens(200))


def _retry(llm):
    """A prefix hit on the chunk that was done would be a switch by another name."""
    return _interrupt(llm, tokens(510), tokens(31), abort=True) + generate(llm, [tokens(510)], **OPTIONS)


def _next_turn(llm):
    (first,) = generate(llm, [tokens(60)], **OPTIONS | {"max_tokens": 10})
    return [first, *generate(llm, [[*tokens(60), *first.outputs[0].token_ids, *tokens(200, 1)]], **OPTIONS)]


def _full_cache(llm):
    """The longer is preempted just after its reply has completed a block, and finds that block again."""
    return generate(llm, [tokens(480), tokens(895)], **OPTIONS | {"max_tokens": 40})


def _drafts(llm):
    """With two tokens allowed, about half of the guesses are right."""
    return generate(llm, [[7, 8, 8, 7, 7] * 8], **OPTIONS | {"max_tokens": 60, "allowed_token_ids": [7, 8]})


def _scored(llm):
    try:
        return generate(llm, [tokens(150)], prompt_logprobs=1, **OPTIONS)
    except VLLMValidationError as refusal:
        assert "self-test" in str(refusal)
        return []
