"""python -m benchmarks.schedule [--cpu]: the time of `schedule()` with 4,000 requests waiting."""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import quantiles
from typing import Any

from .commands import CARD, Setup, checkpoint
from .suites import SMOLLM, TINY

WAITING, STEPS = 4000, 600
CARD_PROMPTS, CPU_PROMPTS = (100, 900), (10, 40)  # in tokens; the CPU really computes them
CASES = {  # the tokens that all prompts begin with, and the number of shares
    "single requests": (0, WAITING),
    "with one system prompt": (2048, WAITING),
    "three batches": (0, 3),
}


def time_steps(engine: Any, prompts: tuple[int, int], shared: int, shares: int) -> list[float]:
    from vllm import SamplingParams

    from vllm_spyre.adapter.inputs.allowance import SHARE

    rng, names = random.Random(0), [str(number) for number in range(WAITING + STEPS)]
    prefix = rng.choices(range(1000, 30000), k=shared)
    for number, name in enumerate(names):
        prompt = prefix + rng.choices(range(1000, 30000), k=rng.randint(*prompts))
        params = SamplingParams(temperature=0, max_tokens=rng.randint(64, 256), extra_args={SHARE: number % shares})
        engine.add_request(name, {"prompt_token_ids": prompt}, params, priority=rng.randrange(3) * (shares > 3))

    scheduler, seconds = engine.engine_core.engine_core.scheduler, []

    def schedule(*args: Any) -> Any:
        start = time.perf_counter()
        output = type(scheduler).schedule(scheduler, *args)
        seconds.append(time.perf_counter() - start)
        return output

    scheduler.schedule = schedule
    for _ in range(STEPS):
        engine.step()
    engine.abort_request(names)
    return seconds[:STEPS]


def main() -> None:
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="WARNING", CARD_TIME_SCALE="0")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="SmolLM2 on the CPU, in place of the simulated card")
    on_cpu = parser.parse_args().cpu
    if not on_cpu:
        sys.path.insert(0, str(CARD))
    from vllm import LLM

    with tempfile.TemporaryDirectory() as scratch:
        model = checkpoint(SMOLLM if on_cpu else TINY + "granite", Setup(Path(scratch), [], []))
        limits = {"max_model_len": 4096, "max_num_seqs": 32} | ({} if on_cpu else {"num_gpu_blocks_override": 8192})
        llm = LLM(str(model), scheduling_policy="priority", disable_log_stats=False, **limits)
        for name, case in CASES.items():
            cuts = quantiles(time_steps(llm.llm_engine, CPU_PROMPTS if on_cpu else CARD_PROMPTS, *case), n=100)
            print(f"{name}: median {1e3 * cuts[49]:.2f} ms, 99th percentile {1e3 * cuts[98]:.2f} ms")


if __name__ == "__main__":
    main()
