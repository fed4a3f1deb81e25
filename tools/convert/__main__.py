"""The command line. Each library is imported once the arguments have been checked, since that takes long."""

import argparse
import sys

from vllm_spyre.core.errors import Refusal

from . import folders
from .merge import merge
from .quantize import quantize


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.convert")
    parser.add_argument("command", choices=["merge", "quantize"])
    for name in ("adapter", "base", "model", "out"):
        parser.add_argument(f"--{name}", type=str.strip, default="")
    args = parser.parse_args()
    source = "adapter" if args.command == "merge" else "model"
    if not (getattr(args, source) and args.out):
        sys.exit(f"Set {source.upper()}= to a folder or a name on the hub, and OUT= to a new folder.")
    try:
        with folders.writing(args.out) as out:
            if args.command == "merge":
                merge(folders.find(args.adapter), args.base, out)
            else:
                quantize(folders.find_model(args.model), out)
    except (Refusal, OSError) as error:
        sys.exit(str(error))
    print(f"Wrote {args.out}.")


main()
