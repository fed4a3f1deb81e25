"""From vLLM's arguments to a Deployment, or to the reasons why there is none. No weights are loaded."""

import os
import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from huggingface_hub import constants as hub
from vllm.config import ModelConfig
from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.adapter import inspection, options
from vllm_spyre.core import catalog, checks, families, machine, profiles, settings, sizing, versions
from vllm_spyre.core.checks import Finding, Status
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.limits import Limits, PoolLimits
from vllm_spyre.core.settings import CPU


class Survey:
    """Goes on after a failure as far as it can, so that an operator sees all faults at once."""

    def __init__(self, args: EngineArgs, with_model: bool = True, download: bool = True) -> None:
        self.args = args
        self.findings: list[Finding] = []
        self.deployment: Deployment | None = None
        self.engine_args: dict[str, Any] = {}  # that the model's files decide
        self.machine = machine.inspect(os.environ)
        self.settings, self.backend = settings.Settings(), CPU
        self._host()
        with self._topic("options"):
            options.refuse_unsupported(args)
        if not with_model:
            self._add("model", "unknown", "No model was named, so its limits and memory are not checked.")
        elif not self.failures() or not download:
            with self._topic("model"):
                self._model(download)

    def failures(self) -> list[str]:
        return [f"{finding.topic}: {finding.text}" for finding in self.findings if finding.status == "fail"]

    @contextmanager
    def _topic(self, topic: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._add(topic, "fail", str(refusal))

    def _add(self, topic: str, status: Status, text: str) -> None:
        self.findings.append(Finding(topic, status, text))

    def _host(self) -> None:
        ranks = self.args.tensor_parallel_size
        with self._topic("back end"):
            self.settings = settings.read(os.environ)
            self.backend = machine.backend(self.settings, self.machine)
            device = "the CPU" if self.backend == CPU else "a Spyre card"
            threads = machine.threads(self.settings, self.machine, ranks)
            self._add("back end", "ok", f"{self.backend}, for {device}, with {threads} threads for each rank.")
            self.findings.append(checks.cards(self.backend, self.machine, ranks))
        for name in settings.unused(os.environ):
            self._add("settings", "note", f"{name} is not used by this plugin.")
        listed = ", ".join(f"{name} {version}" for name, version in versions.installed().items())
        outside = versions.outside_window()
        self._add("versions", "note" if outside else "ok", outside or listed)
        self.findings += [
            checks.shared_memory(ranks),
            checks.writable("TMPDIR", os.environ.get("TMPDIR") or tempfile.tempdir or "/tmp", needed=True),
            checks.writable("HF_HOME", hub.HF_HOME, needed=False),
        ]
        if self.backend != CPU and self.settings.cache_enabled and self.settings.cache_dir:
            needed = not self.settings.require_precompiled_decoders
            self.findings.append(checks.writable("TORCH_SENDNN_CACHE_DIR", self.settings.cache_dir, needed))

    def _model(self, download: bool) -> None:
        args, ranks = self.args, self.args.tensor_parallel_size
        model = inspection.inspect(args, self.settings)
        text, pooling, fp8, stored = model.text, model.pooling, model.fp8, model.stored_dtype
        self._check_use(model)
        use = "pooling" if pooling else "generation"
        self._add("model", "ok", f"{model.architecture}{', FP8' if fp8 else ''}, for {use}.")

        dtype = self._dtype(stored)
        limits, env = self._limits(model.config, text, fp8, dtype, self._spare_memory(text, fp8, stored, dtype))
        threads, random_weights = machine.threads(self.settings, self.machine, ranks), args.load_format == "dummy"
        deployment = Deployment(
            self.backend, str(model.folder), dtype, fp8, random_weights, ranks, threads, limits, self.settings, env=env
        )
        if deployment.on_card and not pooling and self.settings.require_precompiled_decoders:
            catalog.require(self.settings.cache_dir, catalog.describe(deployment, text))
        self.findings += inspection.check_weights(args, deployment, model, download)
        self.engine_args = model.engine_args
        self.deployment = deployment

    def _spare_memory(self, text: families.Config, fp8: bool, stored: str, dtype: str) -> int:
        narrow = dtype != "float32" or (stored != "float32" and platform.machine() == "x86_64")
        weight_bytes = 1 if fp8 and self.backend != CPU else 2 if narrow else 4
        spare = checks.spare_memory(self.machine, text, weight_bytes, self.args.tensor_parallel_size)
        self._add("memory", "ok", f"{spare / sizing.GIB:.1f} GiB is left beside the model.")
        if self.backend != CPU:
            self._add("memory", "unknown", "What the card's compiler needs on top of that is not published.")
        return spare

    def _limits(
        self, model: ModelConfig, text: families.Config, fp8: bool, dtype: str, spare: int
    ) -> tuple[Limits | PoolLimits, dict[str, str]]:
        """Also returns the variables that the model's known set-ups give the card's runtime."""
        args, pooling, longest = self.args, model.runner_type == "pooling", families.longest_context(text)
        context = None if args.max_model_len == -1 else args.max_model_len
        block_bytes = checks.block_bytes(text, 4 if dtype == "float32" else 2, args.tensor_parallel_size)
        cache_bytes = args.kv_cache_memory_bytes if self.backend == CPU else None
        asked = sizing.Asked(
            longest=longest if context else min(longest, model.max_model_len),
            context=context,
            seats=args.max_num_seqs,
            chunk=args.max_num_batched_tokens or (None if pooling else self.settings.chunk),
            blocks=args.num_gpu_blocks_override or (cache_bytes and max(cache_bytes // block_bytes, 1)),
            volume=self.settings.volume,
            drafts=int(args.spec_tokens or (args.speculative_config or {}).get("num_speculative_tokens") or 0),
        )
        setups = self._setups(text, fp8)
        limits: Limits | PoolLimits
        if pooling:
            limits = sizing.pool_limits(asked, self.settings.shapes(), setups, self.backend != CPU)
        elif self.backend == CPU:
            limits = sizing.cpu_limits(asked, block_bytes, spare)
        else:
            limits = sizing.card_limits(asked, setups, fp8)
        self._add("limits", "ok", f"{dtype}; {limits}.")
        known = sizing.known_setup(replace(asked, context=limits.context, seats=limits.seats), setups)
        if self.backend != CPU and known is None:
            self._unlisted()
        return limits, next((setup.env for setup in (known, *setups) if setup), {})

    def _check_use(self, model: inspection.Model) -> None:
        args, text, pooling = self.args, model.text, model.pooling
        if not pooling:
            families.check_ranks(text, args.tensor_parallel_size)
            if args.enable_chunked_prefill is False:
                raise Refusal("--no-enable-chunked-prefill is not supported: prompts always go in chunks.")
            for setting in ("warmup_prompt_lens", "warmup_batch_sizes"):
                if getattr(self.settings, setting):
                    self._add("settings", "note", f"VLLM_SPYRE_{setting.upper()} is used by pooling models only.")
        elif args.tensor_parallel_size > 1:
            raise Refusal("--tensor-parallel-size is not supported for pooling models. Use replicas.")

    def _dtype(self, stored: str) -> str:
        asked = str(self.args.dtype).removeprefix("torch.")
        asked = {"half": "float16", "float": "float32"}.get(asked, asked)
        if self.backend != CPU:
            dtype = "float16"
        elif asked in ("float32", "bfloat16"):
            dtype = asked
        else:
            dtype = "bfloat16" if stored == "bfloat16" and self.machine.bf16 else "float32"
        if asked not in ("auto", dtype):
            why = "it overflows on a CPU" if self.backend == CPU else "a card takes float16 alone"
            self._add("limits", "note", f"--dtype {asked} is replaced by {dtype}, since {why}.")
        return dtype

    def _setups(self, text: families.Config, fp8: bool) -> list[profiles.Setup]:
        profile = profiles.find(profiles.load(self.settings.model_config_file), text, fp8)
        if self.backend == CPU or profile is None:
            return []
        self._add("limits", "ok", f"The model is known as {profile.name}.")
        return [setup for setup in profile.setups if setup.cards == self.args.tensor_parallel_size]

    def _unlisted(self) -> None:
        text = "This model, with these limits and cards, is not a known set-up."
        if self.settings.require_known_config:
            raise Refusal(f"{text} Use a known one, or set VLLM_SPYRE_REQUIRE_KNOWN_CONFIG=0.")
        self._add("limits", "unknown", f"{text} It may not compile, or not fit the card.")
