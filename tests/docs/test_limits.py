"""docs/reliability.md gives the code's limits."""

import re

import pytest
from vllm import envs
from vllm.config import ModelConfig

from tests.support.servers import ROOT
from vllm_spyre import ENVIRONMENT
from vllm_spyre.adapter.engine import images
from vllm_spyre.adapter.inputs import allowance, validation
from vllm_spyre.adapter.platform import SERVER_DEFAULTS
from vllm_spyre.adapter.server import intake
from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.requests import bodies, excerpts, grammars, uploads

PAGE = " ".join((ROOT / "docs/reliability.md").read_text().split())
UNITS = {"": 1, " million": 10**6, " KiB": 2**10, " MiB": 2**20}
LIMITS = {  # the words before a number -> its value
    "| Size |": Settings.max_body_mb * 2**20,
    "All bodies over": uploads.SMALL,
    "Time to arrive |": Settings.body_seconds,
    "such as token ids |": bodies.MAX_VALUES,
    "1,200,000, with": bodies.MAX_DIGITS,
    "keys included |": bodies.MAX_STRINGS,
    "such as messages |": bodies.MAX_CONTAINERS,
    ", at most": bodies.MAX_DEPTH,
    "Responses API |": bodies.MAX_INPUT_ITEMS,
    "pooling inputs |": ENVIRONMENT["VLLM_MAX_COMPLETION_PROMPTS"],
    "| `n` |": ENVIRONMENT["VLLM_MAX_N_SEQUENCES"],
    "which are prompts x `n` |": SERVER_DEFAULTS["max_num_queued_reqs"],
    "all prompts x `n` |": allowance.MAX_TOKENS,
    "x sequences |": bodies.MAX_OPTIONS,
    "(`logprobs` + 1) |": Settings.max_reply_logprobs,
    "`/generative_scoring` |": intake.SCORING_TEXT,
    "own tokenizer |": intake.MISTRAL_TEXT,
    "which are kept |": excerpts.MAX_CHARS,
    "characters, or": excerpts.MAX_CHARS_PER_TOKEN,
    "| `logprobs` |": ModelConfig.max_logprobs,
    "| `stop` |": envs.VLLM_MAX_STOP_STRINGS,
    "strings of": validation.MAX_STOP_CHARS,
    "`stop_token_ids` |": envs.VLLM_MAX_STOP_TOKEN_IDS,
    "`bad_words` |": envs.VLLM_MAX_NUM_BAD_WORDS,
    "128, with": validation.MAX_BAD_WORDS_CHARS,
    "strict tools |": grammars.MAX_CHARS,
    "| Images |": validation.MAX_IMAGES,
    "sent to the server |": validation.IMAGE_LIMITS["VLLM_MAX_IMAGE_PIXELS"],
    "request's images |": validation.IMAGE_LIMITS["VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES"] / 4,
    "a run of over": excerpts.WHOLE,
    "a pattern with over": grammars.PLAIN_BRANCHES,
    "branches or": grammars.PLAIN_CHARS,
    "the equal of over": grammars.PLAIN_WIDTH,
    "one object, or over": grammars.PLAIN_PROPERTIES,
    "in a cache of": images.CACHE_BYTES,
    "pixels holds": SERVER_DEFAULTS["mm_processor_cache_gb"],
    "being uploaded, have": SERVER_DEFAULTS["shutdown_timeout"],
    "advance no request, for": Settings.frozen_seconds,
}


@pytest.mark.parametrize("words", LIMITS)
def test_the_page_gives_the_codes_limit(words):
    ((digits, unit),) = re.findall(rf"{re.escape(words)} (\d[\d,.]*)( million| KiB| MiB)?", PAGE)
    assert float(digits.replace(",", "")) * UNITS[unit] == float(LIMITS[words])
