"""Images beside other requests. tests/matrix holds their logprobs to transformers'."""

import threading

from tests.support import checkpoints
from tests.support.answers import GREEDY, ids, picture, prompt
from tests.support.engines import SMALL, cpu_engine, replies


def test_text_goes_on_while_an_image_is_encoded_and_a_failure_ends_one_request(tmp_path, monkeypatch):
    release = threading.Event()

    def stuck(*_):
        release.wait(60)
        raise RuntimeError("broken tower")

    monkeypatch.setattr("vllm_spyre.device.models.vision.Tower.encode", stuck)
    with cpu_engine(checkpoints.build("llava-next", tmp_path, small=True), **SMALL) as llm:
        engine, finished = llm.llm_engine, {}
        engine.add_request("image", prompt("<image>", [picture(40, 30)]), GREEDY)
        engine.add_request("text", prompt("w5", []), GREEDY)
        while engine.has_unfinished_requests():
            finished |= {
                result.request_id: result.outputs[0].finish_reason for result in engine.step() if result.finished
            }
            if finished:
                release.set()
        assert list(finished.items()) == [("text", "length"), ("image", "error")]
        assert len(replies(llm, [ids(5)])[0]) == 4
