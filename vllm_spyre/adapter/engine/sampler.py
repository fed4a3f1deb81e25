"""vLLM's sampling stages, run in place, then our own sampling. All state is kept by slot, which a request keeps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.outputs import RequestError
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.cpu.logits_processors import CPULogitBiasState, CPUPenalties, LogitsContext, LogitsProcessor
from vllm.v1.worker.cpu.sampler import CPUSampler
from vllm.v1.worker.cpu.states import CPURequestState

from vllm_spyre.adapter.engine.outputs import failure, rejection
from vllm_spyre.adapter.engine.stages import Penalties, TokenRules, UserStages
from vllm_spyre.device.sampling import logprobs, sample
from vllm_spyre.device.sampling.logprobs import Score


class Sample(NamedTuple):
    token: int
    score: Score | None


class Sampler(CPUSampler):
    logits_processors: list[LogitsProcessor]

    def __init__(self, config: VllmConfig) -> None:
        model, max_num_seqs, host = config.model_config, config.scheduler_config.max_num_seqs, torch.device("cpu")
        states = CPURequestState(max_num_seqs, model.max_model_len, 0, model.get_vocab_size(), host)
        super().__init__(config, max_num_seqs, states.vocab_size, host, states, model.logprobs_mode)
        self._user = UserStages(config, states)
        ours = {CPULogitBiasState: TokenRules(states), CPUPenalties: Penalties(config, states)}
        self.logits_processors = [*(ours.get(type(stage), stage) for stage in self.logits_processors), self._user]
        self._params: dict[int, SamplingParams] = {}
        self._tokens, self._lengths = states.all_token_ids.numpy(), states.total_len.numpy()

    def __contains__(self, request_id: str) -> bool:
        return request_id in self.req_states.req_id_to_index

    def admit(self, request_id: str, tokens: list[int], prompt: int, params: SamplingParams) -> RequestError | None:
        vocab_size = self.req_states.vocab_size
        if any(token >= vocab_size for word in params.bad_words_token_ids or () for token in word):
            return rejection("bad_words has a token that the tokenizer knows and the model does not.")
        self.req_states.add_request(request_id, prompt, tokens, len(tokens), params.max_tokens)
        slot = self.req_states.req_id_to_index[request_id]
        self._params[slot] = params
        try:
            self.add_request(slot, params)
        except Exception as error:  # from a stage's own limits, or from a user's class
            self.release(request_id)
            return rejection(f"The sampling options were refused: {error}")
        return None

    def release(self, request_id: str) -> None:
        self._params.pop(self.req_states.remove_request(request_id), None)

    def normalised(self, logits: torch.Tensor) -> list[logprobs.Row]:
        """A copy, in the form that `--logprobs-mode` asks for."""
        return logprobs.rows(logits.clone() if self.logprobs_mode.endswith("logits") else logits.log_softmax(-1))

    def next_tokens(
        self, request_ids: Sequence[str], logits: torch.Tensor, grammars: dict[str, np.ndarray]
    ) -> list[Sample | RequestError]:
        """Sample one token for each request and append it to its history. `logits` are used up."""
        slots = np.array([self.req_states.req_id_to_index[request_id] for request_id in request_ids])
        for row, request_id in zip(logits.numpy() if grammars else (), request_ids):
            if request_id in grammars:
                _mask(row, grammars[request_id])
        scored = [index for index, slot in enumerate(slots.tolist()) if self._params[slot].num_logprobs is not None]
        picked = slice(None) if len(scored) == len(slots) else scored
        raw = self.logprobs_mode.startswith("raw")
        reported = self.normalised(logits[picked]) if scored and raw else []
        if self.needs_logits_processing[slots].any():
            self._process(logits, slots)
        if scored and not raw:
            kept = self.sampling_states.apply_top_k_top_p(
                logits[scored], torch.from_numpy(slots[scored]), slots[scored]
            )
            reported = self.normalised(kept)

        rows = dict(zip(scored, reported))
        tokens = sample.next_tokens(logits, self._rules(slots))
        values = logits.numpy()
        return [self._commit(slot, tokens[i], values[i], rows.get(i)) for i, slot in enumerate(slots.tolist())]

    def _process(self, logits: torch.Tensor, slots: np.ndarray) -> None:
        lengths, mapping = self._lengths[slots], torch.from_numpy(slots)
        context = LogitsContext(
            expanded_idx_mapping=mapping,
            idx_mapping=mapping,
            idx_mapping_np=slots,
            expanded_local_pos=torch.zeros_like(mapping),
            input_ids=torch.from_numpy(self._tokens[slots, lengths - 1]),
            pos=torch.from_numpy(lengths - 1).long(),
            seq_lens_upper_bound_np=lengths,
        )
        for stage in self.logits_processors:
            stage.apply(logits, context)
        self.thinking_budget_state.apply(logits, context)
        self.sampling_states.apply_temperature(logits, mapping, slots)
        with torch.compiler.set_stance("force_eager"):  # no request may start a compiler
            self.sampling_states.apply_min_p(logits, mapping, slots)

    def _rules(self, slots: np.ndarray) -> list[sample.Rule]:
        states = self.sampling_states
        columns = (states.temperature_np == 0, states.top_k_np, states.top_p_np, states.seeds_np, self._lengths)
        return [sample.Rule(*rule) for rule in zip(*(column[slots].tolist() for column in columns))]

    def _commit(
        self, slot: int, token: int | None, logits: np.ndarray, row: logprobs.Row | None
    ) -> Sample | RequestError:
        if error := self._user.errors.pop(slot, None):
            return failure(error)
        if token is None and np.isneginf(logits).all():
            return rejection(
                "The request's options together forbid every token. "
                "Compare its structured output, allowed_token_ids, bad_words, stop_token_ids and min_tokens."
            )
        if token is None or (row is not None and not row.finite()):
            return failure("No token can be sampled: the logits are not finite.")
        self._tokens[slot, self._lengths[slot]] = token
        self._lengths[slot] += 1
        if row is None:
            return Sample(token, None)
        params = self._params[slot]
        return Sample(token, row.score(token, params.num_logprobs, params.logprob_token_ids))


def _mask(row: np.ndarray, bits: np.ndarray) -> None:
    allowed = np.unpackbits(bits.astype("<i4").view(np.uint8), count=len(row), bitorder="little")
    np.putmask(row, allowed == 0, -np.inf)
