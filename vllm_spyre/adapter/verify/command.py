"""The stages of `verify`, in order. Each adds to the report, and a fault in one is a finding."""

import os
import platform
import signal
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from importlib.metadata import version

from vllm import LLM, EngineArgs, envs
from vllm.config import VllmConfig

from vllm_spyre.adapter.startup import commands, pipeline
from vllm_spyre.adapter.startup.config import deployment_of
from vllm_spyre.adapter.verify import cases, reference
from vllm_spyre.adapter.verify.cases import Pooled, Reply
from vllm_spyre.adapter.verify.isolation import Ended, TimedOut, isolated
from vllm_spyre.core import phases
from vllm_spyre.core.config import machine
from vllm_spyre.core.config.settings import Settings
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits
from vllm_spyre.core.startup.report import Finding, Status, failed
from vllm_spyre.core.startup.sizing import GIB
from vllm_spyre.core.verification import Report, Step
from vllm_spyre.device import backend
from vllm_spyre.device.selftest.judge import SKIP, Outcome

# The comparison needs text, and the model's own logprobs. None of these changes what the device does.
OVERRIDES = {
    "max_logprobs": cases.TOP,
    "logprobs_mode": "raw_logprobs",
    "logits_processors": None,
    "skip_tokenizer_init": False,
    "kv_events_config": None,  # a server beside this may hold its port
}


def verify(words: list[str], report: Report) -> None:
    parsed, request = commands.without_front_end(words, OVERRIDES)
    report.secrets += parsed.secrets
    if not request.names_model:
        raise Refusal("Name the model: vllm-spyre verify MODEL [flags]")
    host = machine.inspect(os.environ)
    report.findings += [Finding("model", "ok", f"{parsed.args.model}."), _describe(host)]
    result = pipeline.validate(request)
    report.findings += result.findings
    if result.deployment:
        report.limits = result.deployment.limits
        report.simulation = backend.named(result.deployment.backend).simulation(os.environ)
        report.findings.append(_settings(result.deployment.settings, list(parsed.given)))
    if failed(result.findings):
        return

    signal.signal(signal.SIGINT, signal.default_int_handler)  # whoever gives up on a hang still gets the report
    try:
        answers = _examine(EngineArgs.from_cli_args(parsed.args), report)
        if answers:
            _compare(result.config, answers, host.memory, report)
    except KeyboardInterrupt:
        report.findings.append(Finding("verify", "unknown", "It was interrupted. The log's last lines say where."))


def _describe(host: machine.Machine) -> Finding:
    software = f"Python {platform.python_version()}, transformers {version('transformers')}"
    return Finding("host", "ok", f"{platform.machine()}, {host.cpus:g} CPUs, {host.memory / GIB:.0f} GiB; {software}.")


def _settings(settings: Settings, options: list[str]) -> Finding:
    """Options go by their names alone, since a value may hold anything."""
    usual = asdict(Settings())
    changed = [f"{name}={value}" for name, value in asdict(settings).items() if value != usual[name]]
    flags = [f"--{name.replace('_', '-')}" for name in options if name not in ("model", "model_tag", *OVERRIDES)]
    return Finding("settings", "ok", f"Given: {', '.join([*changed, *flags]) or 'none'}.")


def _examine(args: EngineArgs, report: Report) -> list[Reply | Pooled]:
    """The engine has ended, and freed its memory, before transformers loads the model."""
    answers = []
    try:
        for item in isolated(partial(_serve, args), envs.VLLM_ENGINE_READY_TIMEOUT_S):
            if isinstance(item, Finding):
                report.findings.append(item)
            elif isinstance(item, Step):
                report.steps.append(item)
            else:
                answers.append(item)
    except Ended as ended:
        report.findings.append(Finding("engine", "fail", f"It stopped: {str(ended).rstrip('.')}. The log has more."))
    return answers


def _serve(args: EngineArgs) -> Iterator[Finding | Reply | Pooled | Step]:
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that the cause of a failed start reaches the report
    llm = LLM.from_engine_args(args)
    deployment = deployment_of(llm.llm_engine.vllm_config)
    limits, features = deployment.limits, deployment.settings.features()
    outcome: Outcome | None = llm.collective_rpc("self_test_outcome")[0]
    yield from _self_test(deployment, outcome)
    with phases.phase("Sending the requests"):
        if isinstance(limits, PoolLimits):
            yield from cases.pooled(llm, limits)
        else:
            on = features - outcome.failed if outcome else features
            yield from cases.replies(llm, limits, scored=Feature.PROMPT_LOGPROBS in on)
    with phases.phase("Timing steps"):
        yield from llm.collective_rpc("time_steps")[0]
    llm.llm_engine.engine_core.shutdown()


def _self_test(deployment: Deployment, outcome: Outcome | None) -> Iterator[Finding]:
    def finding(status: Status, text: str) -> Finding:
        return Finding("self-test", status, text)

    if outcome is None:
        if isinstance(deployment.limits, Limits) and backend.named(deployment.backend).needs_self_test:
            yield finding("unknown", f"It was skipped, since {SKIP}=0.")
        else:
            yield finding("ok", "This back end needs none for this model.")
        return
    yield finding("ok" if outcome.plain.passed else "fail", f"In the plain way, {outcome.plain.reason}.")
    for feature in Feature:
        verdict = outcome.verdicts.get(feature)
        if verdict is None:
            yield finding("note", f"{feature} was not probed, since {feature.setting}=0.")
        elif verdict.passed:
            yield finding("ok", f"{feature}: {verdict.reason}.")
        else:
            yield finding("fail", f"{feature}: {verdict.reason}. A server turns it off, as does {feature.setting}=0.")


def _compare(config: VllmConfig, answers: list[Reply | Pooled], memory_limit: int, report: Report) -> None:
    """The shortest go first, so that a slow host still compares some."""
    seconds, left = deployment_of(config).settings.reference_seconds, len(answers)
    try:
        dtype = reference.choose_dtype(config, memory_limit)
        for finding in isolated(partial(reference.compare, config, dtype, answers), seconds):
            report.findings.append(finding)
            left -= 1
    except (Refusal, Ended) as fault:
        fix = " Raise VLLM_SPYRE_REFERENCE_SECONDS." if isinstance(fault, TimedOut) else ""
        text = f"{left} of {len(answers)} were not compared with transformers: {str(fault).rstrip('.')}.{fix}"
        report.findings.append(Finding(reference.TOPIC, "unknown", text))
