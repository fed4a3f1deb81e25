import pytest

from manifests.deploy import obstacle
from manifests.render import Refused, Settings, service


def test_settings_forgive_spaces_case_and_line_ends():
    typed = {"OVERLAY": " CPU\r\n", "NAMESPACE": "Serving ", "COMPONENTS": "Keda, expose\r", "IMAGE": " a.io/b:V1\r\n"}
    settings = Settings(typed)
    assert (settings.overlay, settings.namespace, settings.example) == ("cpu", "serving", "smollm2")
    assert settings.components == {"keda", "monitoring", "expose"}
    assert settings.get("IMAGE") == "a.io/b:V1"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("IMAGE", "", "Set IMAGE"),
        ("IMAGE", "a\nkind: Secret", "Set IMAGE"),
        ("NAMESPACE", "--all-namespaces", "Set NAMESPACE"),
        ("OVERLAY", "../runtime", "Choose from: cpu, spyre"),
        ("OVERLAY", "cpu spyre", "Choose from: cpu, spyre"),
        ("FLAGS", "--seed=$(id)", "Set FLAGS"),
        ("EXAMPLE", "gpt", "granite-8b"),
        ("COMPONENTS", "keda,nope", "compile-cache"),
        ("COMPONENTS", "llm-d,keda", "leave out keda"),
        ("STORAGE_URI", "org/model", "hf://org/model"),
    ],
)
def test_a_wrong_setting_is_named(name, value, message):
    with pytest.raises(Refused, match=message):
        service(Settings({"IMAGE": "a.io/b:1", name: value}))


def pod(state, restarts=0, ready="False"):
    crash = {"terminated": {"exitCode": 1, "reason": "Error", "message": "too few cards"}}
    status = {"name": "server", "state": state, "restartCount": restarts, "lastState": crash if restarts else {}}
    return {"status": {"conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [status]}}


def test_waiting_says_why_and_ends_in_a_crash_loop():
    backing_off = {"waiting": {"reason": "CrashLoopBackOff"}}
    assert obstacle(pod({"running": {}}, restarts=5, ready="True")) == ""
    assert obstacle(pod({"running": {}}, restarts=5)) == "the pod is starting"
    assert obstacle(pod(backing_off, restarts=1)) == "server: CrashLoopBackOff"
    with pytest.raises(Refused, match="too few cards"):
        obstacle(pod(backing_off, restarts=2))
