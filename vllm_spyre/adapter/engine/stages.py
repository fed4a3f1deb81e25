"""The sampling stages that vLLM's CPU sampler lacks, has only as compiled code, or runs too slowly for a card."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.cpu.logits_processors import CPUPenalties, LogitsContext, LogitsProcessor
from vllm.v1.worker.cpu.states import CPURequestState
from vllm.v1.worker.gpu.sample.logits_processor import build_custom_logits_processors

logger = init_logger("vllm.spyre")


@dataclass(frozen=True)
class _Rules:
    allowed: list[int]
    biased: list[int]
    biases: np.ndarray
    stops: list[int]
    stops_from: int  # the first length at which a stop token may be sampled
    grammar: bool


class TokenRules(LogitsProcessor):
    """`allowed_token_ids`, `logit_bias` and `min_tokens`."""

    def __init__(self, states: CPURequestState) -> None:
        self._states = states
        self._rules: dict[int, _Rules] = {}

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        params, bias = sampling_params, sampling_params.logit_bias or {}
        self._rules.pop(req_idx, None)
        if params.allowed_token_ids or bias or params.min_tokens:
            self._rules[req_idx] = _Rules(
                allowed=params.allowed_token_ids or [],
                biased=list(bias),
                biases=np.array(list(bias.values()), np.float32),
                stops=[token for token in params.all_stop_token_ids if 0 <= token < self._states.vocab_size],
                stops_from=int(self._states.prompt_len_np[req_idx]) + params.min_tokens,
                grammar=params.structured_outputs is not None,
            )
        return req_idx in self._rules

    def apply(self, logits: torch.Tensor, ctx: LogitsContext) -> torch.Tensor:
        for row, slot, length in zip(logits.numpy(), ctx.idx_mapping_np.tolist(), ctx.seq_lens_upper_bound_np):
            if (rules := self._rules.get(slot)) is None:
                continue
            if rules.allowed:
                kept = row[rules.allowed]
                row[:] = -np.inf
                row[rules.allowed] = kept
            row[rules.biased] += rules.biases
            if length < rules.stops_from:
                kept = row[rules.stops]
                row[rules.stops] = -np.inf
                if rules.grammar and row.max() == -np.inf:  # the grammar is complete, and outranks min_tokens
                    row[rules.stops] = kept
        return logits


class Penalties(CPUPenalties):
    """vLLM's stage, without its two sorts of every row's history: an indexed write applies a repeated token once."""

    def apply(self, logits: torch.Tensor, ctx: LogitsContext) -> torch.Tensor:
        history = self.req_states.all_token_ids.numpy()  # [slots, max_model_len]
        slots = ctx.idx_mapping_np
        # As Python floats, which keep the arithmetic in fp32.
        repetition = self.repetition_penalty.numpy()[slots].tolist()
        frequency = self.frequency_penalty.numpy()[slots].tolist()
        presence = self.presence_penalty.numpy()[slots].tolist()
        for index, row in enumerate(logits.numpy()):  # row: [vocabulary]
            slot = slots[index]
            tokens = history[slot, : ctx.seq_lens_upper_bound_np[index]]
            if repetition[index] != 1:
                _penalize_repetition(row, tokens, repetition[index])
            if frequency[index] or presence[index]:
                generated = tokens[self.req_states.prompt_len_np[slot] :]
                np.subtract.at(row, generated, np.float32(frequency[index]))  # once for each time that it occurs
                row[generated] -= presence[index]  # once for each token
        return logits


def _penalize_repetition(logits: np.ndarray, tokens: np.ndarray, penalty: float) -> None:
    """Make each token of the prompt and the reply less likely, whatever the sign of its logit."""
    seen = tokens.astype(np.intp)
    values = logits[seen]
    logits[seen] = np.where(values > 0, values / penalty, values * penalty)


class UserStages(LogitsProcessor):
    """Classes from `--logits-processors` and entry points. Each sees one request at a time, so its fault ends one."""

    def __init__(self, config: VllmConfig, states: CPURequestState) -> None:
        # They are written for buffers that have a host side and a device side.
        buffers = {
            name: SimpleNamespace(gpu=tensor, cpu=tensor, np=tensor.numpy())
            for name in ("all_token_ids", "prompt_len", "prefill_len", "total_len")
            for tensor in [getattr(states, name)]
        }
        view = SimpleNamespace(**vars(states) | buffers)
        self._stages = build_custom_logits_processors(config, view, False, config.model_config.logits_processors or ())
        self._used: dict[int, list[LogitsProcessor]] = {}
        self.errors: dict[int, str] = {}  # by slot, for the sampler to take

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        self._used[req_idx] = [stage for stage in self._stages if stage.add_request(req_idx, sampling_params)]
        for stage in self._stages:
            stage.apply_staged_writes()
        return bool(self._used[req_idx])

    def apply(self, logits: torch.Tensor, ctx: LogitsContext) -> torch.Tensor:
        for index, slot in enumerate(ctx.idx_mapping_np.tolist() if self._stages else ()):
            one = slice(index, index + 1)
            own = replace(ctx, **{name: getattr(ctx, name)[one] for name in ctx.__slots__})
            for stage in self._used[slot]:
                try:
                    logits[one] = stage.apply(logits[one], own)
                except Exception as error:
                    logger.exception("The logits processor %s failed.", type(stage).__name__)
                    self.errors[slot] = f"The logits processor {type(stage).__name__} raised {type(error).__name__}."
                    break
        return logits
