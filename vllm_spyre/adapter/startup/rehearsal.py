"""Do ahead of time, with vLLM's own functions, what vLLM does only once the weights are loaded."""

import asyncio
import errno
import inspect
import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from transformers import GenerationConfig
from vllm import SamplingParams
from vllm.config import ModelConfig, VllmConfig
from vllm.renderers import BaseRenderer, renderer_from_config
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.utils.import_utils import import_from_path, resolve_obj_by_qualname

from vllm_spyre.adapter.shims.models import embed_tokens_on_request
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import encoders
from vllm_spyre.core.startup.report import Finding, catching, cause, failed

# The server's modules are imported where they are used, since `LLM` needs none of them.


def of_server(args: Namespace, binds: bool) -> list[Finding]:
    """What needs no model. `binds` is false where the address is not going to be used now."""
    from vllm.entrypoints.common.cli_args import validate_parsed_serve_args

    findings: list[Finding] = []
    with catching(findings, "options"):
        validate_parsed_serve_args(args)
    if not failed(findings):
        findings += of_prompts(args)
    with catching(findings, "options", "--allowed-origins, --allowed-methods and --allowed-headers take JSON lists"):
        _app_with_middleware(args, []).build_middleware_stack()
    for name in args.middleware:
        with catching(findings, "options", f"--middleware {name} is not usable"):
            _find_middleware(args, name)
    with catching(findings, "options", "The --ssl-* options are not usable"):
        _load_certificates(args)
    address = f"--uds {args.uds}" if args.uds else f"--host {args.host or '0.0.0.0'} --port {args.port}"
    return findings + _try_address(address, partial(_bind_server, args), binds)


def of_prompts(args: Namespace) -> list[Finding]:
    """The chat template and the parsers."""
    findings: list[Finding] = []
    if args.chat_template:
        with catching(findings, "options", "--chat-template is not usable"):
            _compile_chat_template(args.chat_template)
    with catching(findings, "options"):
        _find_parsers(args)
    return findings


def of_engine(config: VllmConfig, binds: bool) -> list[Finding]:
    findings: list[Finding] = []
    algorithm = config.cache_config.prefix_caching_hash_algo
    with catching(findings, "options", f"--prefix-caching-hash-algo {algorithm} is not usable"):
        get_hash_fn_by_name(algorithm)(b"")
    extension = config.parallel_config.worker_extension_cls
    if extension:
        with catching(findings, "options", f"--worker-extension-cls {extension} is not usable"):
            resolve_obj_by_qualname(extension)
    with catching(findings, "options", "The generation config is not usable"):
        _check_generation_config(config.model_config)
    media = config.model_config.allowed_local_media_path
    if media and not Path(media).is_dir():
        findings.append(Finding("options", "fail", f"--allowed-local-media-path {media} is not a folder."))
    events = config.kv_events_config
    if events and events.enable_kv_cache_events and events.publisher == "zmq":
        for endpoint, replay in ((events.endpoint, False), (events.replay_endpoint, True)):
            if endpoint:
                address = f"{endpoint}, in --kv-events-config,"
                findings += _try_address(address, partial(_bind_events, endpoint, replay), binds)
    return findings


def start_front_end(args: Namespace, config: VllmConfig, architecture: str) -> BaseRenderer:
    """Build the tokenizer, the parsers and each API's handler, around a stand-in for the engine."""
    from starlette.datastructures import State
    from vllm.entrypoints.launchers.api_server.app_state import init_app_state
    from vllm.v1.engine.input_processor import InputProcessor

    tasks: tuple[str, ...] = ("generate",)
    if config.model_config.runner_type == "pooling":
        tasks = encoders.tasks(architecture)
        args.enable_flash_late_interaction = False  # it needs vLLM's own worker. The server compares tokens instead
        embed_tokens_on_request()
    renderer = renderer_from_config(config)
    engine = SimpleNamespace(
        vllm_config=config,
        model_config=config.model_config,
        renderer=renderer,
        input_processor=InputProcessor(config, renderer),
    )
    renderer.warmup = lambda *_: None  # it refuses nothing, and its threads must not start before the engine's fork
    try:
        asyncio.run(init_app_state(engine, State(), args, tasks))
    finally:
        del renderer.warmup
    return renderer


def _compile_chat_template(template: str) -> None:
    """vLLM would start with a broken one, and fail each chat."""
    from transformers.utils.chat_template_utils import _compile_jinja_template
    from vllm.renderers.chat_utils import load_chat_template

    _compile_jinja_template(load_chat_template(template))


def _find_parsers(args: Namespace) -> None:
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    structured = args.structured_outputs_config
    _import_plugin("--tool-parser-plugin", args.tool_parser_plugin)
    _import_plugin("--reasoning-parser-plugin", args.reasoning_parser_plugin or structured.reasoning_parser_plugin)
    parsers = (
        ("--tool-call-parser", args.tool_call_parser, ToolParserManager),
        ("--reasoning-parser", args.reasoning_parser or structured.reasoning_parser, ReasoningParserManager),
    )
    for flag, name, manager in parsers:
        if name and name not in manager.list_registered():
            raise Refusal(f"{flag} {name} is not known. Use one of {', '.join(manager.list_registered())}.")


def _import_plugin(flag: str, plugin: str) -> None:
    """vLLM would log a traceback for a file that it cannot import, and go on without it."""
    try:
        if os.path.isfile(plugin):
            import_from_path(Path(plugin).stem, plugin)
        elif plugin.endswith(".py") or os.sep in plugin:
            raise FileNotFoundError("there is no such file")
        elif plugin:
            import_module(plugin)
    except Exception as error:  # from the user's own code
        raise Refusal(f"{flag} {plugin} cannot be imported: {cause(error)}") from None


def _find_middleware(args: Namespace, name: str) -> None:
    """It is not constructed, since it may register metrics, which can be done only once."""
    if "." not in name:
        raise ValueError("write it as module.name.")
    app = _app_with_middleware(args, [name])
    added = app.user_middleware[0]
    inspect.signature(added.cls).bind(app, **added.kwargs)


def _app_with_middleware(args: Namespace, names: list[str]) -> Any:
    from fastapi import FastAPI
    from vllm.entrypoints.serve.middleware.register import init_entrypoints_middleware

    app = FastAPI()
    init_entrypoints_middleware(Namespace(**vars(args) | {"middleware": names}), app, ())
    return app


def _load_certificates(args: Namespace) -> None:
    import uvicorn

    for name in ("ssl_keyfile", "ssl_certfile", "ssl_ca_certs"):
        path = getattr(args, name)
        if path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise Refusal(f"--{name.replace('_', '-')} {path} is not a file that can be read.")
    if args.ssl_certfile:
        files = {name: getattr(args, f"ssl_{name}") for name in ("certfile", "keyfile", "ca_certs", "cert_reqs")}
        version = uvicorn.config.SSL_PROTOCOL_VERSION
        uvicorn.config.create_ssl_context(**files, password=None, ssl_version=version, ciphers=args.ssl_ciphers)
    elif args.ssl_keyfile or args.ssl_ca_certs or args.ssl_cert_reqs:  # it would serve plain HTTP, or crash
        raise Refusal("The --ssl-* options need --ssl-certfile.")


def _check_generation_config(model: ModelConfig) -> None:
    """vLLM would pass over a folder that it cannot read, and blame each request for a bad default."""
    from_folder = model.generation_config not in ("auto", "vllm")
    if from_folder:
        file = Path(model.generation_config, "generation_config.json")
        on_disk = file.is_absolute() or file.parent.exists()  # else on the hub
        if on_disk and not file.is_file():
            raise Refusal(f"--generation-config takes a folder with a {file.name}, and there is no {file}.")
        GenerationConfig.from_pretrained(model.generation_config, token=model.hf_token)
    if from_folder or model.override_generation_config:
        SamplingParams(**model.get_diff_sampling_param())


def _try_address(address: str, bind: Callable[[], None], binds: bool) -> list[Finding]:
    try:
        bind()
    except Exception as error:  # sockets and ZeroMQ share no class of errors
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            return [Finding("address", "fail", f"{address} cannot be used: {cause(error)}")]
        # `check` often runs beside the server that has the address.
        return [Finding("address", "fail" if binds else "note", f"{address} is in use. Free it, or choose another.")]
    return []


def _bind_server(args: Namespace) -> None:
    from vllm.entrypoints.launchers.launcher import create_server_socket, create_server_unix_socket

    if args.uds:
        create_server_unix_socket(args.uds).close()
        os.unlink(args.uds)
    else:
        create_server_socket((args.host or "", args.port), reuse_port=False).close()


def _bind_events(endpoint: str, replay: bool) -> None:
    import zmq
    from vllm.distributed.kv_events import ZmqEventPublisher

    if not endpoint.startswith(("tcp://", "ipc://", "inproc://")):
        raise ValueError("it must start with tcp://, ipc:// or inproc://.")
    # Binding an ipc:// address would take it from a server that has it.
    if endpoint.startswith("tcp://") and (replay or ZmqEventPublisher._is_bind_endpoint(endpoint)):
        with zmq.Context() as context, context.socket(zmq.PUB) as socket:
            socket.bind(endpoint)
