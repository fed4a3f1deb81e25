"""The self-test's texts, and the calls that compute them: in the plain way, and in each way of ours.

No probe uses another's way, and the plain way uses none, so a defect can neither hide another nor widen the tolerance.
A chunk is the dear call: there are 18 of them with a chunk of 512.
"""

from collections.abc import Callable
from itertools import zip_longest

from vllm_spyre.core.scheduling import geometry
from vllm_spyre.core.scheduling.decoding import rows_at
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.limits import BLOCK, Limits
from vllm_spyre.core.verification import Step
from vllm_spyre.device.selftest import timing
from vllm_spyre.device.selftest.driver import Driver, Request
from vllm_spyre.device.selftest.texts import Text, echoing, stammering

SHORT, REPLY = BLOCK + 3, 6  # the short text's tokens, and those of its reply, which crosses into a second block
BRIEF = 20  # of the short text's tokens make the prompt that comes between the chunks of the long ones
WIDEST = 1024  # slots of the longest text, unless two chunks are more
DRAFTS = 3


def _long_prompts(limits: Limits) -> list[int]:
    """The lengths of up to two, which the cache holds at once beside the brief one."""
    room = limits.blocks - 2  # less the junk block and the brief prompt's
    most = geometry.blocks_for(min(max(WIDEST, 2 * limits.chunk), limits.max_model_len))
    second = min(limits.chunk + BLOCK // 2, limits.max_model_len)  # its first chunk is one block, and padding
    second_blocks = geometry.blocks_for(second)
    both = second > limits.chunk and room >= 2 * second_blocks
    blocks = min(most, room - second_blocks if both else room)
    first = (blocks - 1) * BLOCK + 1  # it ends just inside a block, where the timed rows begin
    if blocks < 2:
        return []
    return [first, second] if both else [first]


class Probes:
    def __init__(self, limits: Limits, vocabulary: int) -> None:
        """The texts shrink to fit the limits."""
        self.limits = limits
        length = min(SHORT, limits.max_model_len)
        self.short = stammering("short", max(length - REPLY, 1), length, vocabulary)
        self.brief = self.short._replace(tokens=self.short.tokens[: BRIEF + 1], prompt=min(BRIEF, length))
        self.long: list[Text] = []
        prompts = _long_prompts(limits)
        for index, prompt in enumerate(prompts, 1):
            length = min(prompt + 1, limits.max_model_len)
            start = self.short.tokens[:BLOCK] if index == len(prompts) else []  # for the probe of preemption
            self.long.append(echoing(f"long {index}", prompt, length, vocabulary, start))
        self._chunked = any(prompt > limits.chunk for prompt in prompts)

    def plain(self, driver: Driver) -> list[Step]:
        """As IBM's driver does it. Some positions come by both graphs, or in several batches, to show the spread."""
        self._reply(driver, driver.prefill(self.short))
        driver.release()
        driver.prefill(self.short, len(self.short.tokens))
        driver.release()
        requests = [driver.prefill(text) for text in (*self.long, self.brief)]
        driver.decode(requests)
        if not self.long:
            return []
        positions = sorted({BLOCK, self.long[0].prompt - 1})
        return timing.decode_steps(driver, requests[0], positions)

    def ours(self) -> dict[Feature, Callable[[Driver], None]]:
        """The probe of each way that the limits leave room for. The server cannot take any other."""
        ways = {
            Feature.PREFILL_SWITCHING: (self._switching, self._chunked and self.limits.max_num_seqs > 1),
            Feature.PREEMPTION: (self._preemption, len(self.short.tokens) > BLOCK),
            Feature.SPECULATION: (self._speculation, self.limits.rows > 1),
            Feature.PROMPT_LOGPROBS: (self._prompt_logprobs, True),
        }
        return {feature: probe for feature, (probe, arises) in ways.items() if arises}

    def _switching(self, driver: Driver) -> None:
        """The prompts take turns, so a long one is overtaken both by a half-done one and by a whole one."""
        requests = [Request(text) for text in (*self.long, self.brief)]
        for _ in zip_longest(*(driver.chunks(request, request.text.prompt) for request in requests)):
            pass
        driver.decode(requests)

    def _preemption(self, driver: Driver) -> None:
        """A prefix hit on a block that decode steps completed: inside the chunk that is computed, then before it."""
        before = driver.prefill(self.short)
        driver.decode_to(before, BLOCK)
        hit = before.blocks
        near = driver.prefill(self.short, max(len(self.short.tokens) - 1, BLOCK + 1), hit)
        self._reply(driver, near)
        if self._chunked:
            driver.release(but=hit)
            driver.prefill(self.long[-1], hit=hit)

    def _speculation(self, driver: Driver) -> None:
        """Wrong drafts, whose slots the next step writes again with right ones, across a block's edge."""
        request = driver.prefill(self.short)

        def rows() -> int:
            """As many as fit. The last token is left for a plain step, which reads what they stored."""
            counts = range(2, min(1 + DRAFTS, request.left - 1) + 1)
            return max((count for count in counts if count <= rows_at(self.limits, request.stored + count)), default=1)

        if drafts := self.short.tokens[request.stored + 1 : request.stored + rows()]:
            driver.speculate(request, right=1, wrong=[token - 1 for token in drafts])
        while request.left > 1:
            driver.speculate(request, right=rows())
        self._reply(driver, request)

    def _prompt_logprobs(self, driver: Driver) -> None:
        """A block at a time, with the logits of every position."""
        driver.prefill(self.short, len(self.short.tokens), scored=True)

    def _reply(self, driver: Driver, request: Request) -> None:
        driver.decode_to(request, len(request.text.tokens))
