"""Runs inside an image: give each model folder one request, and print the names of those that answered."""

import base64
import io
import json
import sys
from pathlib import Path

from PIL import Image
from vllm import LLM, SamplingParams

PARAMS = SamplingParams(max_tokens=2, ignore_eos=True)
PROMPT = {"prompt_token_ids": [3, 4]}
QUIET = {"use_tqdm": False}


def with_an_image():
    file = io.BytesIO()
    Image.new("RGB", (150, 70), "red").save(file, "png")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


ASK = {
    "text": lambda llm: llm.generate(PROMPT, PARAMS, **QUIET)[0].outputs[0].token_ids,
    "images": lambda llm: llm.chat(with_an_image(), PARAMS, **QUIET)[0].outputs[0].token_ids,
    "embeddings": lambda llm: llm.embed(PROMPT, **QUIET)[0].outputs.embedding,
}

if __name__ == "__main__":
    answered = []
    for folder in sorted(Path(sys.argv[1]).glob("*/*")):
        task = folder.parent.name
        limits = {} if task == "embeddings" else {"max_model_len": 512, "max_num_seqs": 2}
        llm = LLM(str(folder), **limits)
        if ASK[task](llm):
            answered.append(folder.name)
        llm.llm_engine.engine_core.shutdown()
    print("Answered:", json.dumps(sorted(answered)))
