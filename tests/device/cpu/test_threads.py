import torch

from vllm_spyre.device.cpu import threads


def test_threads_give_way_to_a_neighbour_and_come_back(monkeypatch):
    state = {"now": 0.0, "waited": 0.0, "threads": 8}
    monkeypatch.setattr(threads.time, "monotonic", lambda: state["now"])
    monkeypatch.setattr(threads, "_waited", lambda: state["waited"])
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: state.update(threads=count))
    pool, seen = threads.Threads(adapt=True), []
    for seconds, waited in [(1, 0.1), (1, 2.5), (1, 0), (1, 20), (threads.RETRY_S + 1, 0)]:
        state.update(now=state["now"] + seconds, waited=state["waited"] + waited)
        pool.adapt()
        seen.append(state["threads"])
    assert seen == [8, 5, 5, 1, 8]
