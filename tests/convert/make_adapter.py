"""Save a LoRA adapter with random weights, and peft's own logprobs with it: make_adapter.py MODEL FOLDER TEXT"""

import json
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

base, folder, text = sys.argv[1:]
torch.manual_seed(0)
model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj", "down_proj"]))
for name, weight in model.named_parameters():
    if "lora_B" in name:
        weight.data.normal_(0, 0.35)  # its effect must stand well clear of FP8's rounding
model.eval().save_pretrained(folder)
ids = torch.tensor([AutoTokenizer.from_pretrained(base).encode(text)])


def logprobs():
    return model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).flatten().tolist()


adapted = logprobs()
with model.disable_adapter():
    Path(folder, "logprobs.json").write_text(json.dumps({"adapted": adapted, "base": logprobs()}))
