"""What one HTTP request may use, over all of its prompts and choices. vLLM sees only one prompt at a time."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count

from vllm.exceptions import VLLMValidationError
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import RequestOutputKind, SamplingParams

MAX_TOKENS = 2**21  # of prompts, counted once for each choice
MAX_VALUES = 2**22  # in a reply that has a row for each token
STREAM_FACTOR = 8  # a stream sends its logprobs as they come, so only their memory limits them
SHARE = "spyre_share"  # among a request's extra arguments


@dataclass(eq=False)
class Allowance:
    max_logprobs: int  # a reply is built in one piece, on the event loop
    choices: int = 1
    sequences: int = 1
    tokens: int = 0
    values: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # its prompts go to the engine one at a time
    share: int = field(default_factory=count().__next__)  # the scheduler gives all that carry one key one turn

    def sign(self, params: SamplingParams | PoolingParams) -> None:
        """Over any key that the client sent. vLLM's own ids are partly the client's, and name no parent."""
        if isinstance(params, SamplingParams):
            params.extra_args = {**(params.extra_args or {}), SHARE: self.share}
        else:
            params.extra_kwargs = {**(params.extra_kwargs or {}), SHARE: self.share}

    def add_prompt(self, length: int) -> None:
        self.tokens += length * self.choices
        self.check_tokens()

    def check_tokens(self) -> None:
        if self.tokens > MAX_TOKENS:
            message = f"The prompts have over {MAX_TOKENS} tokens, counted once for each choice. Split the request."
            raise VLLMValidationError(message, parameter="prompt")

    def add_rows(self, rows: int, width: int, max_model_len: int) -> None:
        self.values += rows * width
        limit = max(MAX_VALUES, 2 * max_model_len * width)  # a query and a document can always be compared
        if self.values > limit:
            message = f"The reply would have over {limit} values, at {width} for each token. Split the request."
            raise VLLMValidationError(message, parameter="input")

    def fit_logprobs(self, params: SamplingParams, prompt_len: int, max_model_len: int) -> None:
        """Each sequence has an equal share. A reply that was given no length of its own ends where that does."""
        if params.prompt_logprobs is not None:
            limit = max(self.max_logprobs, 2 * max_model_len)  # a full context can always be scored
            if prompt_len * (params.prompt_logprobs + 1) * self.sequences > limit:
                raise _too_many_logprobs(limit)
        if params.num_logprobs is None:
            return
        limit = self.max_logprobs * (STREAM_FACTOR if params.output_kind == RequestOutputKind.DELTA else 1)
        most_tokens = limit // (self.sequences * (params.num_logprobs + 1))
        max_tokens = params.max_tokens or max_model_len - prompt_len
        if max_tokens <= most_tokens:
            return
        unbounded = prompt_len + max_tokens >= max_model_len
        if not unbounded or most_tokens < max(params.min_tokens, 1):
            raise _too_many_logprobs(limit)
        params.max_tokens = most_tokens


def share_of(params: SamplingParams | PoolingParams) -> int | None:
    """None under `LLM`."""
    extra = params.extra_args if isinstance(params, SamplingParams) else params.extra_kwargs
    share = (extra or {}).get(SHARE)
    return share if isinstance(share, int) else None


def _too_many_logprobs(limit: int) -> VLLMValidationError:
    return VLLMValidationError(
        f"The reply could have over {limit} logprobs (VLLM_SPYRE_MAX_REPLY_LOGPROBS). "
        "Lower max_tokens or logprobs, or split the request.",
        parameter="logprobs",
    )


current: ContextVar[Allowance | None] = ContextVar("allowance", default=None)  # None under `LLM`
