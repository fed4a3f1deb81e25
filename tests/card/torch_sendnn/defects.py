"""Ways in which a real card might differ from what we assume. CARD_DEFECTS turns them on; README.md lists them.

A defect sends reads or writes to another block, so it spoils the oracle and a model's graph alike. The rules are still
checked on the call as it came.
"""

from dataclasses import dataclass, replace

import numpy as np

from .rules import BLOCK, Step

JUNK = 0
NAMES = ("switch", "long_switch", "reply", "draft_order", "draft_store", "rewrite", "last_row", "batch")
EFFECTS = ("wrong", "nan", "raise", "wedge", "hang")


@dataclass
class Damage:
    """What the defects make of one call."""

    seen: Step  # the call as its logits come out
    kept: Step  # the call as it is stored
    effects: set
    rows: np.ndarray  # which of the logits are spoiled: [rows, positions]
    blank: bool = False  # those are zeros


class Defects:
    def __init__(self, setting):
        self.effects = {}
        for entry in filter(None, setting.split(",")):
            name, _, effect = entry.strip().partition(":")
            if name not in NAMES or (effect or "wrong") not in EFFECTS:
                raise ValueError(f"CARD_DEFECTS has {entry!r}: use one of {NAMES}, then perhaps : and one of {EFFECTS}")
            self.effects[name] = effect or "wrong"
        self._unfinished = {}  # the table of a chunk that ended with no padding -> for each chunk since, whether it did
        self._decoded = {}  # a block that decode steps wrote -> the last offset that they reached

    def damage(self, step):
        rows, length = step.slots.shape
        damage = Damage(step, step, set(), np.zeros((rows, min(length, BLOCK)), bool))
        if self.effects:
            (self._decode if step.kind == "decode" else self._prefill)(step, damage)
        return damage

    def _strikes(self, name, damage, where):
        if name not in self.effects or not np.any(where):
            return False
        damage.effects.add(self.effects[name])
        return True

    def _prefill(self, step, damage):
        table, written = step.table[0], step.slots[0, ::BLOCK] // BLOCK
        earlier = np.arange(len(table)) < len(table) - len(written)
        # Only a chunk that is all new goes on from another. A prefix hit most often ends inside a chunk.
        since = self._unfinished.pop(tuple(table[earlier]), []) if written.all() else []
        lost = np.zeros(len(table), bool)
        if self._strikes("switch", damage, len(since)) | self._strikes("long_switch", damage, since):
            lost |= earlier
        self._forget(written)
        replies = np.isin(table, list(self._decoded))
        if self._strikes("reply", damage, replies):
            lost |= replies
        if lost.any():
            damage.seen = damage.kept = replace(step, table=np.where(lost, table[-1], table)[None])
            damage.rows[:] = True

        last = step.positions[0].max() % BLOCK
        for chunks in self._unfinished.values():
            chunks.append(last == BLOCK - 1)
        if last == BLOCK - 1:
            self._unfinished[tuple(table)] = []
        if self._strikes("last_row", damage, last):
            damage.rows[0, :last] = damage.blank = True

    def _decode(self, step, damage):
        blocks, offsets = np.divmod(step.slots[:, 0], BLOCK)
        positions = step.positions[:, 0]
        # [reader, writer]: the row attends to a token that another row of this step brings
        reads = (step.table[:, :, None] == blocks).any(1) & (positions[:, None] > positions)
        brought, drafts = reads.any(0), reads.any(1)
        if self._strikes("draft_order", damage, brought):
            damage.seen = _unstored(damage.seen, brought)
            damage.rows[drafts] = True
        crowded = (reads & (blocks[:, None] == blocks)).any(0)
        if self._strikes("draft_store", damage, crowded):
            damage.kept = _unstored(damage.kept, crowded)
            damage.rows[drafts] = True
        again = (offsets > 0) & (offsets <= [self._decoded.get(block, -1) for block in blocks])
        if self._strikes("rewrite", damage, again):
            damage.seen, damage.kept = _unstored(damage.seen, again), _unstored(damage.kept, again)
            damage.rows[again] = True
        others = blocks != blocks[0]
        if self._strikes("batch", damage, others):
            damage.seen = _unstored(damage.seen, others)
            damage.rows[others] = True

        self._forget(blocks[offsets == 0])
        for block, offset in zip(blocks, offsets):
            self._decoded[block] = max(offset, self._decoded.get(block, 0))
        # A prompt that is being decoded is finished.
        self._unfinished = {table: chunks for table, chunks in self._unfinished.items() if table[-1] not in step.table}

    def _forget(self, blocks):
        """These begin anew."""
        fresh = set(blocks) - {JUNK}
        self._decoded = {block: offset for block, offset in self._decoded.items() if block not in fresh}
        self._unfinished = {table: chunks for table, chunks in self._unfinished.items() if not fresh & set(table)}


def _unstored(step, rows):
    return replace(step, slots=np.where(rows[:, None], JUNK * BLOCK + step.slots % BLOCK, step.slots))
