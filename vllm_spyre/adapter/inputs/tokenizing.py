"""Give the tokenizer no more than a request needs. Each function has the result of the call that it stands in for."""

from collections.abc import Callable
from typing import Any

from transformers import BatchEncoding
from vllm.exceptions import VLLMValidationError
from vllm.inputs import TextPrompt, TokensPrompt
from vllm.renderers import BaseRenderer, TokenizeParams
from vllm.tokenizers import TokenizerLike

from vllm_spyre.core.requests import excerpts
from vllm_spyre.core.requests.bodies import BadRequest

Tokenized = tuple[TokensPrompt, bool]  # and whether the tokenizer truncated it


def excerpt(tokenizer: TokenizerLike, text: str, tokens: int, keep_end: bool = False) -> slice:
    def count(part: str) -> int:
        enough = tokens + excerpts.MARGIN  # with no limit, the tokenizer warns of indexing errors
        return len(tokenizer.encode(part, add_special_tokens=False, truncation=True, max_length=enough))

    try:
        return excerpts.excerpt(text, tokens, keep_end, count)
    except BadRequest as fault:
        raise VLLMValidationError(str(fault), parameter="prompt") from None


def tokenize_excerpt(
    upstream: Callable[..., Tokenized], renderer: BaseRenderer, prompt: TextPrompt, params: TokenizeParams
) -> Tokenized:
    """A prompt that is not to be truncated is cut past the context too, which vLLM then refuses as too long."""
    text, tokenizer = prompt["prompt"], renderer.get_tokenizer()
    truncating = params.truncate_prompt_tokens not in (None, -1)
    needed = params.truncate_prompt_tokens if truncating else params.max_input_tokens
    if needed is None:
        return upstream(renderer, prompt, params)
    side = params.truncation_side or tokenizer.truncation_side
    part = excerpt(tokenizer, text, needed, keep_end=side == "left")
    tokenized, truncated = upstream(renderer, {**prompt, "prompt": text[part]}, params)
    tokenized["prompt"] = text
    return renderer._apply_prompt_char_offset(tokenized, part.start), truncated


def encode_pair(upstream: Callable[..., BatchEncoding], tokenizer: Any, *args: Any, **options: Any) -> BatchEncoding:
    """Truncate a pair here. The tokenizer would pair each piece that it cuts from one text with each of the other's."""
    if options.get("truncation") is not True or not isinstance(options.get("text_pair"), str):
        return upstream(tokenizer, *args, **options)
    whole = upstream(tokenizer, *args, **options | {"truncation": False, "max_length": None, "verbose": False})
    owners = whole.sequence_ids()  # of each token: 0 or 1, or None for one that the tokenizer added
    room = (options.get("max_length") or tokenizer.model_max_length) - owners.count(None)
    if room <= 0:  # nothing is cut into pieces
        return upstream(tokenizer, *args, **options)

    kept = [index for index, owner in enumerate(owners) if owner is None]
    for text, length in enumerate(excerpts.pair_lengths(owners.count(0), owners.count(1), room)):
        own = [index for index, owner in enumerate(owners) if owner == text]
        kept += own[len(own) - length :] if tokenizer.truncation_side == "left" else own[:length]
    kept.sort()
    return BatchEncoding({name: [values[index] for index in kept] for name, values in whole.items()})
