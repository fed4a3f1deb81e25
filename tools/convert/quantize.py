"""Write an FP8 copy of a text decoder, with fms-model-optimizer. Its scheme needs no data and no GPU."""

from pathlib import Path

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint, families

from . import folders


def quantize(model: Path, out: Path) -> None:
    architecture = families.architecture(checkpoint.read_json(model / "config.json"))
    if architecture not in families.GENERATORS:
        raise Refusal(f"Only a text decoder can be quantized, and this model is a {architecture}.")

    from fms_mo import run_quant, training_args

    # Its check of our arguments' types reads `self.__annotations__`, which Python 3.14 no longer has.
    training_args.TypeChecker.__post_init__ = lambda _: None
    run_quant.quantize(
        training_args.ModelArguments(model_name_or_path=str(model)),
        training_args.DataArguments(),
        training_args.OptArguments(quant_method="fp8", output_dir=str(out)),
        fp8_args=training_args.FP8Arguments(),
    )
    folders.copy_the_rest(model, out)
