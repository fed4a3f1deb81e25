import pytest

from vllm_spyre.core.config import machine, settings
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.limits import Shape


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        ({"VLLM_SPYRE_NUM_CPUS": "-1"}, "NUM_CPUS.*whole number"),
        ({"VLLM_SPYRE_PREFILL_SWITCHING": "maybe"}, "PREFILL_SWITCHING"),
        ({"VLLM_SPYRE_WARMUP_PROMPT_LENS": "64;128"}, "WARMUP_PROMPT_LENS"),
        ({"VLLM_SPYRE_WARMUP_PROMPT_LENS": "100"}, "multiples of 64"),
        ({"VLLM_SPYRE_WARMUP_PROMPT_LENS": "64,128", "VLLM_SPYRE_WARMUP_BATCH_SIZES": "4"}, "one length"),
        ({"VLLM_SPYRE_NUM_CPUS": "1", "SENDNN_INFERENCE_NUM_CPUS": "2"}, "disagree"),
    ],
)
def test_a_bad_setting_is_named(environ, cause):
    with pytest.raises(Refusal, match=cause):
        settings.read(environ).shapes()


def test_rhoai_template_variables_are_used_or_listed():
    environ = {
        "VLLM_SPYRE_WARMUP_BATCH_SIZES": "4",
        "VLLM_SPYRE_WARMUP_PROMPT_LENS": "1024",
        "VLLM_SPYRE_WARMUP_NEW_TOKENS": "256",
        "VLLM_SPYRE_REQUIRE_PRECOMPILED_DECODERS": "1",
        "VLLM_SPYRE_USE_CB": "1",
        "VLLM_SPYRE_SERVICE_HOST": "a Service's link",
    }
    read = settings.read(environ)
    assert read.shapes() == (Shape(4, 1024),) and read.require_precompiled_decoders
    assert settings.unused(environ) == ["VLLM_SPYRE_USE_CB", "VLLM_SPYRE_WARMUP_NEW_TOKENS"]


def test_a_card_that_two_variables_list_counts_once():
    environ = {"PCIDEVICE_IBM_COM_AIU_PF": "0000:AA:00.0,0000:bb:00.0", "AIU_WORLD_RANK_0": "0000:aa:00.0"}
    assert machine.allotted_cards(environ) == 2
    assert machine.allotted_cards({"PCIDEVICE_IBM_COM_AIU_PF": ""}) is None


@pytest.mark.parametrize(
    ("files", "cpus", "memory"),
    [
        ({"cpu.max": "50000 100000", "memory.max": "1000000"}, 0.5, 1000000),
        ({"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000", "pod/box/memory.max": "max"}, 2, None),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3, None),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "7"}, 8, 7),
        ({"cpu.max": "garbage"}, 8, None),
        ({}, 8, None),
    ],
)
def test_the_tightest_cgroup_limit_counts(files, cpus, memory, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    whole = machine.inspect({}, tmp_path).memory
    for name, text in (files | {"../../../proc/self/cgroup": "2:memory:/\n1:cpu:/\n0::/pod/box"}).items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    found = machine.inspect({}, tmp_path)
    assert (found.cpus, found.memory) == (cpus, memory or whole)
    assert machine.threads(settings.Settings(), found, ranks=4) == (2 if cpus == 8 else 1)


@pytest.mark.parametrize(
    ("processor", "allowed", "files", "threads"),
    [
        ("ppc64le", range(64), {}, 4),
        ("ppc64le", [0, 1, 8, 9, 16, 17, 24, 25], {}, 2),  # two threads of each core are on
        ("ppc64le", range(4, 12), {}, 1),  # halves of two cores
        ("ppc64le", range(64), {"sys/fs/cgroup/cpu.max": "400000 100000"}, 2),
        ("ppc64le", range(64), {"sys/fs/cgroup/cpu.max": "3200000 100000"}, 4),
        ("ppc64le", range(64, 70), {}, 3),  # sysfs says nothing of these
        ("x86_64", range(64), {}, 32),
    ],
)
def test_on_power_two_ranks_share_the_cores(processor, allowed, files, threads, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: processor)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: allowed)
    topology = {
        f"sys/devices/system/cpu/cpu{first + thread}/topology/thread_siblings_list": f"{first}-{first + 7}"
        for first in range(0, 64, 8)
        for thread in range(8)
    }
    for name, text in (topology | files).items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.threads(settings.Settings(), machine.inspect({}, tmp_path), ranks=2) == threads
