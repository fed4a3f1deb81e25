"""Fields that vLLM has removed and would ignore. Each is honoured, or refused with what replaces it."""

from typing import Any

from vllm_spyre.core.requests import bodies
from vllm_spyre.core.requests.bodies import BadRequest

MOVED = {  # into structured_outputs
    "guided_json": "json",
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
    "guided_whitespace_pattern": "whitespace_pattern",
    "structural_tag": "structural_tag",
}
GONE = {
    "guided_decoding_backend": "start the server with --structured-outputs-config.backend",
    "logits_processors": "start the server with --logits-processors, and pass arguments in vllm_xargs",
    "softmax": "use use_activation",
    "activation": "use use_activation",
}
# The routes that generate and have no structured_outputs, with the field that they have.
OWN_FORMAT = {"/v1/messages": "output_config.format", "/cohere/v2/chat": "response_format"}


def translate(body: dict[str, Any], path: str) -> None:
    """In place. Clients send null for what is not set."""
    for name, fix in GONE.items():
        if body.get(name) not in (None, "auto", []):
            raise BadRequest(f"{name} was removed: {fix}.")
    best_of = body.get("best_of")
    if best_of is not None and bodies.choices({"n": best_of}) > bodies.choices(body):
        raise BadRequest("best_of was removed: use n, with logprobs to rank the choices.")

    for old, new in MOVED.items():
        value = body.pop(old, None)
        if value is None:
            continue
        if path in OWN_FORMAT:
            raise BadRequest(f"{old} was removed: use {OWN_FORMAT[path]}.")
        structured = body.get("structured_outputs") or {}
        if not isinstance(structured, dict) or structured.get(new) not in (None, value):
            raise BadRequest(f"{old} and structured_outputs.{new} disagree: send only the latter.")
        body["structured_outputs"] = structured | {new: value}
