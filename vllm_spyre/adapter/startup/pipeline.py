"""Start-up in one line: arguments become facts, facts a plan, and the plan vLLM's config. No weights are loaded.

`vllm-spyre check`, `serve` and `precompile`, `vllm serve` and `LLM` all come through `validate`.
"""

import copy
import os
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Literal

from huggingface_hub import constants as hub
from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.logger import init_logger
from vllm.renderers import BaseRenderer
from vllm.usage.usage_lib import UsageContext

from vllm_spyre.adapter.models import inspection, tools
from vllm_spyre.adapter.startup import config, options, rehearsal
from vllm_spyre.core import counters
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.startup import checks, facts, plan, report
from vllm_spyre.core.startup.facts import Host, ModelFacts
from vllm_spyre.core.startup.report import Finding, catching, failed
from vllm_spyre.device.backend import Backend, choose

logger = init_logger("vllm.spyre")

Purpose = Literal["serve", "check", "precompile"]


@dataclass(frozen=True)
class Request:
    """What is to be started."""

    engine: EngineArgs
    usage: UsageContext | None
    purpose: Purpose = "serve"
    server: Namespace | None = None  # the front end's options, which `LLM` lacks
    names_model: bool = True


@dataclass(frozen=True)
class Result:
    """Each part is there if start-up came far enough to make it."""

    findings: list[Finding]
    deployment: Deployment | None = None
    config: VllmConfig | None = None
    renderer: BaseRenderer | None = None


def validate(request: Request) -> Result:
    """`check` goes on after a fault as far as it can, so that an operator sees all of them at once."""
    checking = request.purpose == "check"
    findings: list[Finding] = []
    host = backend = None
    with catching(findings, "back end"):
        host = _read_host(request)
        backend = _choose_backend(request, host)
        findings += checks.of_host(backend, host, hub.HF_HOME)
    option_findings = check_options(request)
    findings += option_findings
    if not request.names_model:
        findings.append(Finding("model", "unknown", "No model was named, so its limits and memory are not checked."))
    if host is None or backend is None or not request.names_model or (failed(findings) and not checking):
        return Result(findings)
    result = _validate_model(request, host, backend, usable_options=not failed(option_findings))
    return replace(result, findings=findings + result.findings)


def require(result: Result, secrets: list[str]) -> None:
    """Refuse a start that failed, and log what was found of one that did not."""
    report.refuse_failures(result.findings, secrets)
    for finding in report.printable(result.findings, secrets):
        log = logger.warning if finding.status == "note" else logger.info
        log("Spyre %s: %s", finding.topic, finding.text)


def create_engine_config(args: EngineArgs, usage: UsageContext | None) -> VllmConfig:
    result = validate(Request(args, usage))
    require(result, secrets=[args.hf_token] if isinstance(args.hf_token, str) else [])
    return result.config


def check_options(request: Request) -> list[Finding]:
    """All that can be told without the model."""
    server = request.server
    findings = options.refusals({**(vars(server) if server else {}), **vars(request.engine)})
    findings += options.of_variables()
    if server and not failed(findings):
        findings += rehearsal.of_server(server, binds=request.purpose == "serve")
    elif server:  # these need none of the refused options
        findings += rehearsal.of_prompts(server)
    return findings


def _read_host(request: Request) -> Host:
    ranks = request.engine.tensor_parallel_size
    if ranks < 1:
        raise Refusal(f"--tensor-parallel-size {ranks} is not valid: use a positive number.")
    return facts.read_host(os.environ, ranks)


def _choose_backend(request: Request, host: Host) -> Backend:
    backend = choose(host)
    if not backend.serves and request.purpose != "precompile":
        raise Refusal(f"The back end {backend.name} computes nothing, so it cannot serve. Run `vllm-spyre precompile`.")
    return backend


def _validate_model(request: Request, host: Host, backend: Backend, usable_options: bool) -> Result:
    """Each stage needs those before it, so the first fault ends the line."""
    findings: list[Finding] = []
    deployment = vllm_config = renderer = None
    with catching(findings, "model"):
        args = options.without_harmless(request.engine)
        vars(args).update(config.fixed_arguments(args.allowed_media_domains))
        if not usable_options:  # vLLM would fetch a draft model that we have refused
            args.speculative_config = args.spec_method = args.spec_model = args.spec_tokens = None
        quantization = options.quantization(args.quantization)
        if quantization != "compressed-tensors":  # vLLM does not know int8, and any other has been refused
            args.quantization = None
        model = inspection.inspect(args, host.settings)
        use = "pooling" if model.pooling else "generation"
        described = ", ".join(filter(None, (model.title, model.quantized)))
        findings.append(Finding("model", "ok", f"{described}, for {use}."))
        planned = plan.make(
            backend, host, _model_facts(model), config.read_flags(args, model.config, quantization == "int8")
        )
        findings += planned.findings
        deployment = planned.deployment
        findings += inspection.check_weights(args, backend, deployment, model, download=request.purpose != "check")
    if deployment and usable_options and not failed(findings):
        with catching(findings, "options"):
            vllm_config = _build_config(request, args, model, deployment)
            findings += rehearsal.of_engine(vllm_config, binds=request.purpose == "serve")
            if request.server and not failed(findings):
                findings += tools.choose_parser(request.server, model)
                renderer = rehearsal.start_front_end(request.server, vllm_config, model.architecture)
    return Result(findings, deployment, vllm_config, renderer)


def _build_config(request: Request, given: EngineArgs, model: inspection.Model, deployment: Deployment) -> VllmConfig:
    args = copy.copy(given)
    vars(args).update(model.engine_args)
    if request.purpose == "serve":
        deployment = replace(
            deployment, counters=counters.create(), http=request.usage == UsageContext.OPENAI_API_SERVER
        )
    return config.build(args, model.config, deployment, request.usage)


def _model_facts(model: inspection.Model) -> ModelFacts:
    return ModelFacts(
        folder=str(model.folder),
        text=model.text,
        pooling=model.pooling,
        fp8=model.quantized == "FP8",
        int8=model.quantized == "int8",
        stored_dtype=model.stored_dtype,
        default_max_model_len=model.config.max_model_len,
    )
