"""What each command does with its arguments, from `vllm-spyre` or from vLLM's own `vllm`."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from vllm.config import VllmConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.entrypoints.common.cli_args import propagate_flash_late_interaction
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.executor import Executor

from vllm_spyre.adapter.models import inspection
from vllm_spyre.adapter.startup import arguments, config, options, pipeline, rehearsal
from vllm_spyre.adapter.startup.arguments import Parsed
from vllm_spyre.adapter.startup.pipeline import Purpose, Request, Result
from vllm_spyre.core.config import settings
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits
from vllm_spyre.core.startup import report
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.device.sendnn import compile_cache


def serve() -> None:
    """As `vllm serve` does it. Our shim on `parse_args` calls `accept_server`."""
    args = _parser().parse_args()
    ServeSubcommand().validate(args)
    ServeSubcommand.cmd(args)


def check(words: list[str]) -> tuple[list[Finding], Limits | PoolLimits | None]:
    findings: list[Finding] = []
    limits = None
    with report.catching(findings, "options"):
        parsed = arguments.parse(_parser(model=None), ["serve", *words])
        result = _validate(parsed, "check")
        findings += report.printable(result.findings, parsed.secrets)
        limits = result.deployment.limits if result.deployment else None
    return findings, limits


def precompile(words: list[str]) -> None:
    parsed = arguments.parse(_parser(), ["serve", *words])
    result = _validate(parsed, "precompile")
    pipeline.require(result, parsed.secrets)
    vllm_config: VllmConfig = result.config
    executor = Executor.get_class(vllm_config)(vllm_config)
    try:
        executor.collective_rpc("compile_or_warm_up_model")
    finally:
        executor.shutdown()
    folder, name = Path(os.environ["TORCH_SENDNN_CACHE_DIR"]), parsed.args.model
    deployment = config.deployment_of(vllm_config)
    text = inspection.text_of(vllm_config.model_config)
    compile_cache.add(folder, name, compile_cache.describe(deployment, text))
    print(f"Compiled {name} into {folder}.")


def without_front_end(words: list[str], overrides: dict[str, object]) -> tuple[Parsed, Request]:
    """The engine that `serve` would start with these words."""
    parsed = arguments.parse(_parser(model=None), ["serve", *words])
    vars(parsed.args).update(overrides)
    return parsed, replace(_request(parsed.args, "serve"), server=None)


def accept_server(parsed: Parsed) -> Result:
    result = _validate(parsed, "serve")
    pipeline.require(result, parsed.secrets)
    return result


def accept_renderer(parsed: Parsed) -> None:
    """`vllm launch render` has no engine, so it needs no device, memory or weights. It builds its own config."""
    args = parsed.args
    vars(args).update(config.fixed_arguments(args.allowed_media_domains))
    findings: list[Finding] = []
    with report.catching(findings, "options"):
        request = _request(args, "serve")
        findings += pipeline.check_options(request)
    report.refuse_failures(findings, parsed.secrets)
    with report.catching(findings, "model"):
        model = inspection.inspect(request.engine, settings.read(os.environ))
        vars(args).update(model.engine_args)
        vllm_config = VllmConfig(model_config=AsyncEngineArgs.from_cli_args(args).create_model_config())
        rehearsal.start_front_end(args, vllm_config, model.architecture).shutdown()
    report.refuse_failures(findings, parsed.secrets)


def accept_batch(parsed: Parsed) -> None:
    """`vllm run-batch` has a few of the front end's options. Its engine's are validated with its config."""
    report.refuse_failures(options.refusals(vars(parsed.args)) or rehearsal.of_prompts(parsed.args), parsed.secrets)


def _validate(parsed: Parsed, purpose: Purpose) -> Result:
    findings = options.notes(parsed.given)
    result = Result([])
    with report.catching(findings, "options"):
        result = pipeline.validate(_request(parsed.args, purpose))
    return replace(result, findings=findings + result.findings)


def _request(args: Namespace, purpose: Purpose) -> Request:
    named = args.model_tag or args.model
    args.model = named or os.curdir  # a stand-in that vLLM does not look up on the hub
    engine_args = AsyncEngineArgs.from_cli_args(args)
    propagate_flash_late_interaction(args, engine_args)
    return Request(engine_args, UsageContext.OPENAI_API_SERVER, purpose, server=args, names_model=bool(named))


def _parser(**defaults: object) -> FlexibleArgumentParser:
    parser = FlexibleArgumentParser(prog="vllm-spyre")
    ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser")).set_defaults(**defaults)
    return parser
