"""What holds for every kind of model."""

from endpoint import PROBES


def test_runs_on_the_expected_back_end(server, record_testsuite_property):
    [(build, _)] = server.samples("spyre_build_info")
    for name, value in build.items():
        record_testsuite_property(name, value)
    assert build["backend"] in ([server.backend] if server.backend else ["sendnn", "eager"])
    assert all(build[part] for part in ("plugin", "vllm", "torch", "fms"))


def test_a_request_shows_in_the_metrics(server):
    names = ("vllm:request_success_total", "spyre_step_seconds_count", "spyre_device_busy_seconds_total")
    before = {name: server.total(name) for name in names}
    path, body = PROBES[server.kind]
    server.post(path, **body)
    assert [name for name in names if not server.grows(name, before[name])] == []


def test_an_input_past_the_context_gets_a_400(server):
    path, body = PROBES[server.kind]
    too_long = {name: "one two " * server.context for name, value in body.items() if value == "Hello"}
    reply = server.send(path, body | too_long)
    assert reply.status_code == 400
    assert str(server.context) in reply.text, "the error does not state the limit"
    assert server.send(path, body).status_code == 200


def test_a_token_is_needed_if_one_was_given(server):
    status = server.send(*PROBES[server.kind], token=False).status_code
    assert status in ((401, 403) if server.has_token else (200,))
