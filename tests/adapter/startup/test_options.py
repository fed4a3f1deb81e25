"""Each option of vLLM is honoured, harmless or refused, and the manual lists those that are refused."""

import re
from dataclasses import fields
from pathlib import Path

import pytest
from packaging.version import Version
from vllm import config
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser

from vllm_spyre.adapter.startup import options
from vllm_spyre.adapter.startup.option_table import HARMLESS, HONOURED, REFUSED
from vllm_spyre.core.config import versions

NESTED = {
    "speculative_config": config.SpeculativeConfig,
    "pooler_config": config.PoolerConfig,
    "attention_config": config.AttentionConfig,
}
ADDED_IN = {
    "0.36": {
        "all2all_timeout_seconds",
        "attention_config.flashinfer_paged_backend",
        "enable_prefill_hold",
        "enable_prompt_token_ids",
        "endpoint_plugin_stop_timeout",
        "mm_encoder_fp8_scale_save_every_wrap",
        "model_share_config",
        "prefill_hold_max_wait",
        "prefill_hold_ttft_weight",
        "release_weight_page_cache",
        "speculative_config.draft_temperature_scale",
        "speculative_config.prefill_skip_draft_verification",
    }
}


@pytest.fixture(scope="module")
def parser():
    return make_arg_parser(FlexibleArgumentParser())


def test_every_option_is_sorted_and_every_name_is_vllms(parser):
    names = {action.dest for action in parser._actions} | {field.name for field in fields(AsyncEngineArgs)}
    assert set(NESTED) == options.NESTED and set(NESTED) <= names
    names |= {f"{name}.{field.name}" for name, kind in NESTED.items() for field in fields(kind)}
    names -= {"help", *NESTED}
    later = {name for version, added in ADDED_IN.items() if versions.vllm() < Version(version) for name in added}
    assert names - options.SORTED == set(), "sort these in adapter/startup/option_table.py"
    assert options.SORTED - names == later, "vLLM has dropped these, or they belong in ADDED_IN"


def test_no_option_is_sorted_twice():
    groups = [*REFUSED.values(), HONOURED, HARMLESS]
    assert sum(map(len, groups)) == len(options.SORTED)


def test_no_default_is_refused_and_any_other_value_is(parser):
    nested = {name: {field.name: field.default for field in fields(kind)} for name, kind in NESTED.items()}
    assert not options.refusals(vars(parser.parse_args([])))
    assert not options.refusals(vars(AsyncEngineArgs(model=".")))
    assert not options.refusals(nested)
    for name in options.ALLOWED:
        option, _, field = name.partition(".")
        (finding,) = options.refusals({option: {field: "other"} if field else "other"})
        assert options.flag(name) in finding.text


def test_the_manual_lists_what_is_refused(parser):
    manual = (Path(__file__).parents[3] / "docs/configuration.md").read_text()
    section = manual.split("## Options that are refused")[1].split("\n## ")[0]
    rows = [row.split("|")[1:3] for row in section.splitlines() if row.startswith("|")][2:]
    listed = {feature.strip().lower(): set(re.findall(r"`(--[\w.-]+)`", flags)) for feature, flags in rows}
    only_in_python = {"model_weights"}
    assert listed == {
        feature.lower(): {options.flag(name) for name in names if name not in only_in_python}
        for feature, names in REFUSED.items()
    }
