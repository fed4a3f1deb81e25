"""A whole back end, which shares no code with ours. Its next token is always the last one plus one."""

import torch

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.limits import Limits
from vllm_spyre.core.startup.backend import Sizing
from vllm_spyre.device.backend import Backend


class Counter:
    embedding = None

    def __init__(self, vocab_size):
        self.vocab_size = vocab_size

    def warm_up(self, embed):
        pass

    def run(self, spans, embed):
        last = [token for span in spans for token in span.tokens[span.end - span.logits : span.end]]
        return torch.nn.functional.one_hot(torch.tensor(last, dtype=torch.int64) + 1, self.vocab_size).float()


class Counting(Backend):
    name, aliases, device, serves, dtype_reason = "counting", (), "an abacus", True, "it only counts"

    def is_present(self, machine):
        return False

    def check_host(self, host):
        return []

    def vllm_variables(self, environ):
        return ()

    def threads(self, host):
        return 1

    def dtype(self, host, model, flags):
        return "float32"

    def bytes_per_weight(self, model, dtype):
        return 0

    def size(self, host, model, flags, memory):
        if model.pooling:
            raise Refusal("It cannot pool.")
        return Sizing(Limits(512, 4, chunk=128, rows=4, max_batch_context=2048, blocks=33, padded=False), [])

    def load_decoder(self, deployment, config, limits, heartbeat):
        return Counter(config.vocab_size)


BACKENDS = (Counting(),)
