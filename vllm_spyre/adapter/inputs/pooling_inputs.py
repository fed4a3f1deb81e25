"""Give a pooling model the tokens that sentence-transformers would. shims/models.py puts these into vLLM."""

from collections.abc import Callable
from typing import Any

from vllm_spyre.adapter.startup.config import chain_of

PROMPT_TOKENS = "spyre_prompt_tokens"  # in a request's extra_kwargs: how many of its first tokens are not pooled
NAMED_PROMPT = "spyre_prompt"  # in vLLM's render params


def name_prompts(processor: Any, upstream: Callable, context: Any) -> Any:
    """On /v2/embed, `input_type` names one of the model's prompts. It is left for `render` to apply."""
    request = context.request
    if getattr(request, "input_type", None) is None or request.texts is None:
        return upstream(processor, context)
    processor._validate_input_type(request.input_type)
    context.request = request.model_copy(update={"input_type": None})
    prompt = processor.task_instructions[request.input_type]
    return [params | {NAMED_PROMPT: prompt} for params in upstream(processor, context)]


def render(processor: Any, upstream: Callable, params: dict[str, Any]) -> Any:
    """Put the prompt before a text. Token ids and chats stay as they came."""
    chain = chain_of(processor.vllm_config)
    prompt, given = params.get(NAMED_PROMPT, chain.prompt), params.get("prompts")
    if not prompt or not isinstance(given, dict) or "prompt" not in given or "prompt_token_ids" in given:
        return upstream(processor, params)
    changes = {"prompts": given | {"prompt": prompt + given["prompt"]}}
    if not chain.include_prompt:
        tokenizer = processor.renderer.get_tokenizer()
        tokens = tokenizer.encode(prompt, add_special_tokens=params["tok_params"].add_special_tokens)
        ends_text = bool(tokens) and tokens[-1] in tokenizer.all_special_ids  # a [SEP] comes after the whole text
        pooling = changes["params"] = params["params"].clone()
        pooling.extra_kwargs = {**(pooling.extra_kwargs or {}), PROMPT_TOKENS: len(tokens) - ends_text}
    return upstream(processor, params | changes)


class PairTokenizer:
    """A tokenizer that sends a pair with an empty second text as a batch of one, where it stays a pair."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def __call__(self, text: Any, text_pair: Any = None, **options: Any) -> Any:
        if text_pair != "":
            return self._tokenizer(text=text, text_pair=text_pair, **options)
        batch = self._tokenizer(text=[text], text_pair=[text_pair], **options)
        return {name: rows[0] for name, rows in batch.items()}
