"""docs/models.md says what the matrix expects, and the matrix has all that the code serves."""

import re
from collections import defaultdict
from pathlib import Path

from tests.matrix import cells
from tests.support import checkpoints, fields
from vllm_spyre.core.models import encoders, families

PAGE = (Path(__file__).parents[3] / "docs/models.md").read_text()


def table(heading):
    """The rows of the table with this first heading."""
    lines = PAGE[PAGE.index(f"| {heading} |") :].partition("\n\n")[0].splitlines()
    return [[entry.strip() for entry in line.strip("|").split("|")] for line in lines[2:]]


def test_the_table_gives_each_cells_outcome():
    rows = {(name, use): rest for name, uses, *rest in table("Family") for use in uses.lower().split(", ")}
    assert rows.keys() == {(row, task) for task, row in cells.FAMILIES.values()}
    for cell in cells.PRODUCT:
        card, cpu, quantized, parallel = rows[cells.FAMILIES[cell.family][1], cell.task]
        needed = [card.partition(",")[0] if cell.backend == "card" else cpu]
        needed += [quantized] * (cell.format not in (cells.UNQUANTIZED, cells.TO_INT8)) + [parallel] * (cell.ranks > 1)
        needed += ["Refused"] * (cell.is_int8 and cell.backend == "card")
        assert set(needed) <= {"Yes", "Refused"}
        assert ("Refused" in needed) == (cell.refusal is not None), cell


def test_the_tolerances_are_the_matrixs():
    logprobs, pooled = (
        [float(n) for n in re.findall(r"0\.\d+", str(row))] for row in table("Largest difference allowed")
    )
    assert logprobs == [*cells.LOGPROBS.values(), cells.CARD_FP8, cells.CARD_FP8_GRANITE, cells.INT8]
    assert pooled == [*cells.POOLED.values(), cells.INT8_POOLED]


def test_each_family_of_the_code_is_in_the_matrix_and_has_its_fields_sorted():
    def model_type(name):
        return (checkpoints.POOLERS[name][1] if name in checkpoints.POOLERS else checkpoints.CONFIGS[name])().model_type

    types = defaultdict(set)
    for name, (task, _) in cells.FAMILIES.items():
        types[task].add(model_type(name))
    tested = {*encoders.FAMILIES, "mpnet"}
    generators = {"text": set(families.DECODERS), "images": set(families.TOWERS)}
    assert types == generators | {"embeddings": tested | {"qwen3"}, "scores": tested, "tags": tested}
    assert set(map(model_type, fields.HONOURED)) == types["text"] | types["images"]


def test_the_cover_has_each_pair():
    assert set().union(*map(cells.pairs, cells.cells("pairs"))) >= set().union(*map(cells.pairs, cells.PRODUCT))
