"""The requests that `verify` sends through the engine, and what comes back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from vllm import LLM, PoolingParams, SamplingParams

from vllm_spyre.core.scheduling.limits import BLOCK, Limits, PoolLimits

TOP = 5  # logprobs that are compared at each position
REPLY = 16  # tokens
QUESTION = "The capital of France is"
NOTE = "The key to the workshop hangs behind the green clock in the hall, and the code for the gate is 4719."
RECALL = "\nAs the note said, the key to the workshop hangs"
PROSE = (
    " The ferry left the north pier at seven, with two vans and a crate of hens on board."
    " Rain came in from the west before noon, so the crew moved the mail under the stairs."
    " On the island, the baker counted forty loaves and put six aside for the school."
    " A surveyor measured the old sea wall, and found that it had sunk by the width of a hand."
    " When the tide turned, the children carried their nets down to the rocks."
    " The doctor made her rounds by bicycle, since the only car was waiting for a new tyre."
    " By evening the wind had dropped, and the lamps along the quay were lit one by one."
)


@dataclass(frozen=True)
class Reply:
    name: str
    tokens: list[int]  # the prompt, and all of the reply that was fed back
    logprobs: list[dict[int, float]]  # of the next token, at each of the last positions


@dataclass(frozen=True)
class Pooled:
    name: str
    inputs: dict[str, list[int]]  # as transformers takes them
    values: list[float]  # a vector, or a classifier's logits; before any activation


def replies(llm: LLM, limits: Limits, scored: bool) -> Iterator[Reply]:
    """`scored` is whether the engine serves prompt logprobs."""
    tokenizer = llm.get_tokenizer()
    made = max(min(REPLY, limits.max_model_len // 4), 1)
    question, note = tokenizer.encode(QUESTION), tokenizer.encode(NOTE)
    prose, recall = (tokenizer.encode(text, add_special_tokens=False) for text in (PROSE, RECALL))

    def document(length: int, lead: int = 0) -> list[int]:
        """Its next words stand only near its start. Documents that differ in `lead` share no prefix."""
        length = min(length, limits.max_model_len - made)
        start = [*note, *islice(cycle(prose), lead, lead + length)]
        return (start[: max(length - len(recall), 0)] + recall)[-length:]

    def ask(prompts: dict[str, list[int]], **options: Any) -> list[Reply]:
        params = SamplingParams(temperature=0, max_tokens=made, ignore_eos=True, logprobs=TOP, **options)
        inputs = [{"prompt_token_ids": prompt[made - limits.max_model_len :]} for prompt in prompts.values()]
        return [_reply(name, result) for name, result in zip(prompts, llm.generate(inputs, params, use_tqdm=False))]

    yield from ask({"A question": question})
    yield from ask({"A quotation": prose[:40] * 2 + prose[:8]})  # which drafts can guess
    if scored:
        yield from ask({"Prompt logprobs": document(2 * BLOCK + 10, lead=3)}, prompt_logprobs=TOP)
    # The first one's reply completes a block, and its next turn reads that from the prefix cache.
    room = limits.max_model_len - 2 * made - len(recall)
    edge = max(min(2 * limits.chunk + BLOCK, room // BLOCK * BLOCK), made)
    lengths = {"A long prompt": edge - made // 2, "A shorter one": limits.chunk // 2 + 30}
    batch = {f"{name}, in a batch": document(length, lead) for lead, (name, length) in enumerate(lengths.items())}
    together = ask(batch | {"A question, in a batch": question})
    yield from reversed(together)
    yield from ask({"The long one's next turn": together[0].tokens + recall})


def _reply(name: str, result: Any) -> Reply:
    (output,) = result.outputs
    if output.finish_reason != "length":
        raise RuntimeError(f"{name}: the request ended with {output.finish_reason!r}")
    found = [*(result.prompt_logprobs or [None])[1:], *output.logprobs]
    logprobs = [{token: entry.logprob for token, entry in position.items()} for position in found]
    prompt = list(result.prompt_token_ids)
    return Reply(f"{name} ({len(prompt)} tokens)", prompt + list(output.token_ids[:-1]), logprobs)


def pooled(llm: LLM, limits: PoolLimits) -> Iterator[Pooled]:
    """Each text alone, which takes the smallest shape that holds it, and then all in a batch."""
    tokenizer = llm.get_tokenizer()
    # A reranker gives every unrelated text much the same score, right or wrong, so each text answers the query.
    prose = tokenizer.encode(f"{QUESTION} Paris.{PROSE}".lower(), add_special_tokens=False)
    # A query and special tokens go beside each text, and decoding may lengthen it.
    room = min(limits.max_model_len, 2048) * 3 // 4 - len(tokenizer.encode(QUESTION))
    lengths = sorted({max(min(length, room), 1) for length in (8, 100, room)})
    texts = [tokenizer.decode(list(islice(cycle(prose), length))) for length in lengths]
    for text in texts:
        yield from _pool(llm, [text], "A text")
    yield from _pool(llm, texts, "A text in a batch")


def _pool(llm: LLM, texts: Sequence[str], name: str) -> Iterator[Pooled]:
    tokenizer, model = llm.get_tokenizer(), llm.model_config
    options = {"pooling_params": PoolingParams(use_activation=False), "use_tqdm": False}
    if "classify" in llm.supported_tasks and model.hf_config.num_labels == 1:
        query = QUESTION.lower()
        inputs = [dict(tokenizer(text=query, text_pair=text)) for text in texts]
        values = [[result.outputs.score] for result in llm.score(query, list(texts), **options)]
    else:
        inputs = [{"input_ids": tokenizer.encode(text)} for text in texts]
        prompts = [{"prompt_token_ids": each["input_ids"]} for each in inputs]
        results = llm.encode(prompts, pooling_task=llm.pooling_task, **options)
        values = [result.outputs.data.flatten().tolist() for result in results]
    for given, found in zip(inputs, values):
        yield Pooled(f"{name} ({len(given['input_ids'])} tokens)", given, found)
