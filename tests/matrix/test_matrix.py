"""Each cell gives transformers' answer, or is refused in one line before weights load."""

from functools import partial

import pytest
from vllm import EngineArgs

from tests.matrix import folders
from tests.matrix.cells import POOLING, TO_INT8, Cell
from tests.support import answers, checkpoints
from tests.support.engines import CARD, SMALL, card_engine, cpu_engine, events
from vllm_spyre.core.errors import Refusal

IN_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
TWO_SHAPES = {"VLLM_SPYRE_WARMUP_PROMPT_LENS": "64,128", "VLLM_SPYRE_WARMUP_BATCH_SIZES": "4,2"}


def options(cell):
    dtype = "auto" if cell.backend == "card" else cell.backend
    quantization = "int8" if cell.format == TO_INT8 else None
    flags = {"tensor_parallel_size": cell.ranks, "dtype": dtype, "quantization": quantization}
    return flags | ({} if cell.task in POOLING else SMALL)


def serve(cell, served, reference):
    log = served.parent / "card.log"
    shapes = TWO_SHAPES if cell.task in POOLING else {}
    start = partial(card_engine, log=log, env=IN_PROCESS | shapes) if cell.backend == "card" else cpu_engine
    check = {
        "text": answers.check_text,
        "images": answers.check_images,
        "embeddings": partial(answers.check_embeddings, family=cell.family),
        "scores": answers.check_scores,
        "tags": answers.check_tags,
    }[cell.task]
    with start(served, **options(cell)) as llm:
        check(llm, reference, cell.tolerance)
    if cell.backend == "card":
        assert len(events(log, "compile")) == 2 * cell.ranks


def refuse(cell, served):
    """Making the engine's config loads no weights."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Refusal, match=cell.refusal) as caught:
        patch.syspath_prepend(CARD)
        patch.setenv("VLLM_SPYRE_DYNAMO_BACKEND", "sendnn" if cell.backend == "card" else "eager")
        EngineArgs(model=str(served), **options(cell)).create_engine_config()
    assert len(str(caught.value).splitlines()) == 1


def test_cell(cell, forked, tmp_path):
    served, reference = folders.build(cell, tmp_path)
    if cell.refusal:
        refuse(cell, served)
    else:
        forked(serve, cell, served, reference)


@pytest.mark.parametrize(
    ("cell_with_fault", "projection", "fault"),
    [
        (Cell("llama3", "channel", 1, "bfloat16"), "self_attn.k_proj", "misplaced"),
        (Cell("llama3", "int8", 1, "float32"), "self_attn.k_proj", "lost"),
        (Cell("llama3", "channel", 1, "card"), "self_attn.k_proj", "misplaced"),
        (Cell("granite", "channel", 1, "card"), "self_attn.k_proj", "misplaced"),
        (Cell("granite", "tensor", 1, "card"), "mlp.down_proj", "lost"),
    ],
    ids=str,
)
def test_one_wrong_scale_is_outside_the_tolerance(cell_with_fault, projection, fault, forked, tmp_path):
    served, reference = folders.build(cell_with_fault, tmp_path)
    name = f"model.layers.1.{projection}.weight_scale"

    def spoil(weights):
        weights[name] = weights[name].roll(1, 0) if fault == "misplaced" else weights[name].fill_(1)

    checkpoints.edit_weights(served, spoil)
    with pytest.raises(pytest.fail.Exception, match="in assert_matches"):
        forked(serve, cell_with_fault, served, reference)
