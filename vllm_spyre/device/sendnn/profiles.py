"""Known card set-ups, matched on a model's config and never on its name."""

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models.families import Config

BUILT_IN = Path(__file__).with_name("profiles.yaml")


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)


def _named(name: str, older: str, **options: Any) -> Any:
    """A key has the name of the flag or variable that it sets. Files of version 1 have the older name."""
    return Field(validation_alias=AliasChoices(name, older), **options)


class Setup(_Record):
    tensor_parallel_size: PositiveInt = _named("tensor_parallel_size", "cards")
    max_model_len: PositiveInt = _named("max_model_len", "context")
    max_num_seqs: PositiveInt = _named("max_num_seqs", "seats")
    num_gpu_blocks_override: PositiveInt | None = _named("num_gpu_blocks_override", "blocks", default=None)
    max_batch_tkv_limit: PositiveInt | None = _named("max_batch_tkv_limit", "volume", default=None)
    env: dict[str, str] = Field(default_factory=dict)


class Profile(_Record):
    name: str
    match: dict[str, Any] = Field(min_length=1)
    setups: list[Setup] = Field(min_length=1)
    fp8: bool = False
    not_on: list[str] = Field(default_factory=list)

    def matches(self, text: Config, fp8: bool) -> bool:
        fields = all(_plain(text.get(name.lower())) in _choices(wanted) for name, wanted in self.match.items())
        return fields and fp8 == self.fp8 and platform.machine() not in _choices(self.not_on)


def load(path: str | None = None) -> list[Profile]:
    file = Path(path).expanduser() if path else BUILT_IN
    try:
        return TypeAdapter(list[Profile]).validate_python(yaml.safe_load(file.read_bytes()))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc'])) or 'top level'}: {fault['msg']}"
    except (OSError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
    raise Refusal(f"The profile file {file} is not valid ({cause}). See Known configurations in docs/configuration.md.")


def find(profiles: Sequence[Profile], text: Config, fp8: bool) -> Profile | None:
    return next((profile for profile in profiles if profile.matches(text, fp8)), None)


def _plain(value: Any) -> str:
    """Quotes, case and spaces around a value do not change what it matches."""
    return str(value).strip().lower()


def _choices(wanted: Any) -> list[str]:
    return [_plain(value) for value in (wanted if isinstance(wanted, list) else [wanted])]
