"""`make test-image`: the images are small, and nothing that a served path needs was left out."""

from tests.image import served
from tests.image.support import CPU, SPYRE, image, output
from tests.matrix.cells import FAMILIES
from tests.support import checkpoints, folders


def made(path):
    path.mkdir(parents=True)
    return path


@CPU
def test_the_cpu_image_is_small():
    assert int(output("podman", "image", "inspect", "--format={{.Size}}", image("Dockerfile.ubi"))) <= 1.8e9


@CPU
def test_each_family_answers(tmp_path):
    names = [name for name, (task, _) in FAMILIES.items() if task in ("text", "images", "embeddings")]
    for name in names:
        checkpoints.build(name, made(tmp_path / FAMILIES[name][0] / name), small=True)
    checkpoints.quantize(tmp_path / "text/granite", tmp_path / "text/fp8")
    folders.mistral_small(made(tmp_path / "images/tekken"))
    in_process = "--env=VLLM_ENABLE_V1_MULTIPROCESSING=0"
    assert served.answered(image("Dockerfile.ubi"), tmp_path, in_process) == sorted([*names, "fp8", "tekken"])


@SPYRE
def test_fp8_answers_on_the_card(tmp_path):
    served.assert_fp8_answers(image("Containerfile.spyre"), tmp_path)


@CPU
def test_a_request_is_traced(tmp_path):
    served.assert_a_request_is_traced(image("Dockerfile.ubi"), tmp_path)
