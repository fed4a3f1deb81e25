"""Hand mistral-common the images that vLLM has loaded, and never an address. shims/models.py puts this into vLLM."""

from collections.abc import Callable
from typing import Any

from vllm.renderers import mistral

IMAGE_TYPES = ("image_url", "image_pil", "input_image")
OTHER_MEDIA_TYPES = ("image", "audio", "audio_url")  # transformers would open these for mistral-common


def render(renderer: Any, upstream: Callable, messages: list, params: Any) -> Any:
    if _count_images(messages):
        _, media, _ = mistral.parse_chat_messages(messages, **_options(renderer, params))
        messages = _with_images(messages, media)
    return upstream(renderer, messages, params)


async def render_async(renderer: Any, upstream: Callable, messages: list, params: Any) -> Any:
    if _count_images(messages):
        _, media, _ = await mistral.parse_chat_messages_async(messages, **_options(renderer, params))
        messages = _with_images(messages, media)
    return await upstream(renderer, messages, params)


def _options(renderer: Any, params: Any) -> dict[str, Any]:
    return {
        "model_config": renderer.model_config,
        "content_format": "string",
        "media_io_kwargs": params.media_io_kwargs,
    }


def _parts(message: dict[str, Any]) -> list:
    content = message.get("content")
    return list(content) if isinstance(content, list | tuple) else []


def _is_image(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    if part.get("type") in OTHER_MEDIA_TYPES:
        raise ValueError(f"A content part of type {part['type']!r} is not supported. Send an image as image_url.")
    return part["type"] in IMAGE_TYPES if part.get("type") else any(key in part for key in IMAGE_TYPES)


def _count_images(messages: list) -> int:
    return sum(_is_image(part) for message in messages for part in _parts(message))


def _with_images(messages: list, media: dict[str, list] | None) -> list:
    images = [image for image in (media or {}).get("image", ()) if image is not None]
    if len(images) != _count_images(messages):
        raise ValueError("With Mistral's tokenizer, each image must come with its data, and not by its uuid alone.")
    # vLLM wraps an image that it has fetched, to keep its bytes beside it.
    loaded = ({"type": "image_pil", "image_pil": getattr(image, "media", image)} for image in images)
    replaced = []
    for message in messages:
        parts = [next(loaded) if _is_image(part) else part for part in _parts(message)]
        replaced.append(message | {"content": parts} if parts else message)
    return replaced
