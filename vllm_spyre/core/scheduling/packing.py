"""Choose which waiting inputs share an encoder's next step, and a thread within it."""

from collections.abc import Sequence

from vllm_spyre.core.scheduling.limits import PoolLimits, Shape

LANE_TOKENS = 64  # with fewer, a lane's time goes into reading the weights, which each lane does for itself
UNEVEN = 1.15  # the longest lane over the mean, past which it is faster to share each operation


def pack(limits: PoolLimits, lengths: Sequence[int]) -> list[int]:
    """The indices of the inputs to run. The first always runs, so none starves."""
    if not limits.shapes:
        taken, room = [0], limits.tokens - lengths[0]
        for index, length in enumerate(lengths[1:], 1):
            if length <= room and len(taken) < limits.max_num_seqs:
                taken.append(index)
                room -= length
        return taken

    def filled(shape: Shape) -> list[int]:
        # The longest first, which leaves the short ones for a shorter shape.
        fitting = sorted((i for i in range(1, len(lengths)) if lengths[i] <= shape.length), key=lambda i: -lengths[i])
        return [0, *fitting[: shape.batch - 1]]

    def use(shape: Shape) -> float:
        return sum(lengths[index] for index in filled(shape)) / (shape.batch * shape.length)

    return filled(max((shape for shape in limits.shapes if shape.length >= lengths[0]), key=use))


def cheapest(shapes: Sequence[Shape], lengths: Sequence[int]) -> Shape:
    fitting = (shape for shape in shapes if shape.batch >= len(lengths) and shape.length >= max(lengths))
    return min(fitting, key=lambda shape: (shape.batch * shape.length, shape.length))


def lanes(lengths: Sequence[int], count: int) -> list[list[int]]:
    """The indices of a step's inputs in `count` lanes of nearly equal tokens, or else all in one."""
    dealt: list[list[int]] = [[] for _ in range(count)]
    tokens = [0] * count
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        shortest = tokens.index(min(tokens))
        dealt[shortest].append(index)
        tokens[shortest] += lengths[index]
    if min(tokens) < LANE_TOKENS or max(tokens) > UNEVEN * sum(tokens) / count:
        return [list(range(len(lengths)))]
    return dealt
