"""Time a device's steps, by rows and by width."""

import time
from collections.abc import Sequence

from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.decoding import rows_at
from vllm_spyre.core.scheduling.limits import BLOCK, PoolLimits, Shape
from vllm_spyre.core.verification import Step
from vllm_spyre.device.backend import Encoder
from vllm_spyre.device.models.encoder import Text
from vllm_spyre.device.selftest.driver import Driver, Request
from vllm_spyre.device.selftest.texts import echoing

REPEATS = 2  # the quicker counts, since the first step of a shape may load a program
SURVEY_S = 15  # of prefill, after which a survey goes no wider
WIDTHS = (128, 512, 2048, 8192)


def decode_steps(driver: Driver, request: Request, positions: Sequence[int]) -> list[Step]:
    """Each position begins a block. Its rows share the blocks before it, as after a prefix hit, and need no prefill."""
    shared = request.blocks[: max(positions, default=0) // BLOCK]
    steps = []
    for position in positions:
        most = min(rows_at(driver.limits, position + 1), driver.release(but=shared))
        for rows in sorted({1, max(most // 4, 1), most}):
            seconds = []
            for _ in range(REPEATS):
                driver.release(but=shared)
                driver.decode([Request(request.text, shared[: position // BLOCK], position) for _ in range(rows)])
                seconds.append(driver.seconds)
            steps.append(Step("decode", rows, position + BLOCK, min(seconds)))
    return steps


def survey_decoder(driver: Driver) -> list[Step]:
    """Up to the whole context. It overwrites the cache, so no request may follow."""
    length = driver.limits.max_model_len
    request = Request(echoing("timed", length, length, driver.vocabulary))
    chunks: list[Step] = []
    for _ in driver.chunks(request, length):
        chunks.append(Step("prefill", 1, geometry.width(request.stored), driver.seconds))
        if sum(chunk.seconds for chunk in chunks) > SURVEY_S:
            break
    widest = chunks[-1].width
    widths = sorted({min(width, widest) for width in (*WIDTHS, widest)})
    nearest = {next(chunk for chunk in chunks if chunk.width >= width) for width in widths}
    return sorted(nearest) + decode_steps(driver, request, [width - BLOCK for width in widths if width > BLOCK])


def survey_encoder(encoder: Encoder, limits: PoolLimits) -> list[Step]:
    steps = []
    for batch, width in limits.shapes or _packed_shapes(limits):
        texts = [Text([1] * min(width, limits.max_model_len))] * batch
        seconds = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            encoder.run(texts)
            seconds.append(time.perf_counter() - began)
        steps.append(Step("pool", batch, width, min(seconds)))
    return steps


def _packed_shapes(limits: PoolLimits) -> list[Shape]:
    lengths = {min(width, limits.max_model_len) for width in WIDTHS[:3]}
    fullest = {Shape(max(min(limits.tokens // length, limits.max_num_seqs), 1), length) for length in lengths}
    return sorted(fullest | {Shape(1, length) for length in lengths})
