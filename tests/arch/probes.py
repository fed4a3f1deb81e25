"""What depends on the order of bytes, computed on this processor: python -m tests.arch.probes MODELS OUT

It is one process, since imports take minutes under qemu.
"""

import json
import platform
import random
import sys
from pathlib import Path

import numpy as np
import torch
from vllm import SamplingParams

from tests.support.engines import cpu_engine
from vllm_spyre.adapter.engine import sampler
from vllm_spyre.device.sampling import sample

PROMPT = {"prompt_token_ids": [3 + index * 37 % 400 for index in range(70)]}  # over a block's edge
LIMITS = {"max_model_len": 128, "max_num_seqs": 2}
VOCABULARY = 5000


def logprobs(folder, **options):
    """Of the prompt, and of a reply."""
    params = SamplingParams(temperature=0, max_tokens=3, logprobs=0, prompt_logprobs=0, ignore_eos=True)
    with cpu_engine(folder, **LIMITS, **options) as llm:
        [result] = llm.generate(PROMPT, params, use_tqdm=False)
    positions = result.prompt_logprobs[1:] + result.outputs[0].logprobs
    return [next(iter(position.values())).logprob for position in positions]


def sampled():
    rng = random.Random(0)
    logits = torch.tensor([[rng.randrange(-2000, 2000) / 256 for _ in range(VOCABULARY)]] * 50)
    cuts = [(VOCABULARY, 1), (VOCABULARY, 0.5), (40, 1), (40, 0.9)]
    rules = [[sample.Rule(False, *cut, seed=-(7**row % 2**40), position=row) for row in range(50)] for cut in cuts]
    return [sample.next_tokens(logits.clone(), batch) for batch in rules]


def unmasked():
    """Token n is bit n % 32 of the number n // 32, as both grammar engines write it."""
    row = np.zeros(70, np.float32)
    sampler._mask(row, np.array([1 << 9 | 1, -(2**31), 1 << 5], np.int32))
    return np.flatnonzero(row == 0).tolist()


if __name__ == "__main__":
    models, out = map(Path, sys.argv[1:])
    found = {folder.name: logprobs(folder) for folder in sorted(models.iterdir())}
    found["in bf16"] = logprobs(models / "bf16", dtype="bfloat16")
    found["to int8"] = logprobs(models / "bf16", quantization="int8")
    answers = {"logprobs": found, "sampled": sampled(), "unmasked": unmasked(), "machine": platform.machine()}
    out.write_text(json.dumps(answers))
