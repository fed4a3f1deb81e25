"""The subcommands of `vllm-spyre`. Each takes the arguments of `vllm serve` and returns the exit status."""

import json
import os
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.logger import configure_logging_from_args
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.executor import Executor

from vllm_spyre.adapter.config import PRECOMPILING, deployment_of
from vllm_spyre.adapter.startup import Survey
from vllm_spyre.core import catalog, families


def serve(arguments: list[str]) -> int:
    args = _parse(arguments)
    ServeSubcommand().validate(args)
    ServeSubcommand.cmd(args)
    return 0


def check(arguments: list[str]) -> int:
    args = _parse([argument for argument in arguments if argument != "--json"])
    survey = Survey(AsyncEngineArgs.from_cli_args(args), with_model=args.model_tag is not None, download=False)
    if "--json" in arguments:
        findings = [asdict(finding) for finding in survey.findings]
        limits = survey.deployment and asdict(survey.deployment.limits)
        print(json.dumps({"ok": not survey.failures(), "limits": limits, "findings": findings}, indent=2))
    else:
        print("\n".join(f"{finding.status:8}{finding.topic:10}{finding.text}" for finding in survey.findings))
    return int(bool(survey.failures()))


def precompile(arguments: list[str]) -> int:
    args = _parse(arguments)
    args.additional_config = {**args.additional_config, PRECOMPILING: True}
    config = AsyncEngineArgs.from_cli_args(args).create_engine_config()
    executor = Executor.get_class(config)(config)
    try:
        executor.collective_rpc("compile_or_warm_up_model")
    finally:
        executor.shutdown()
    folder, text = (
        Path(os.environ["TORCH_SENDNN_CACHE_DIR"]),
        families.text_config(config.model_config.hf_config.to_dict()),
    )
    catalog.add(folder, args.model, catalog.describe(deployment_of(config), text))
    print(f"Compiled {args.model} into {folder}.")
    return 0


def _parse(arguments: list[str]) -> Namespace:
    parser = FlexibleArgumentParser(prog="vllm-spyre")
    ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    args = parser.parse_args(["serve", *arguments])
    args.model = args.model_tag or args.model
    configure_logging_from_args(args)
    return args
