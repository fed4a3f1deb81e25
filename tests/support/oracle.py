"""The simulated card's oracle and rules, under another name so that this process never seems to have a card."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

package = sys.modules["simulated_card"] = ModuleType("simulated_card")
package.__path__ = [str(Path(__file__).parents[1] / "card/torch_sendnn")]
rules = import_module("simulated_card.rules")
memory = import_module("simulated_card.memory")
defects = import_module("simulated_card.defects")
greedy = memory.greedy

CAUGHT_BY = {  # a defect of the simulated card -> the feature that the self-test must turn off
    "switch": "prefill_switching",
    "long_switch": "prefill_switching",
    "reply": "preemption",
    "draft_order": "speculation",
    "draft_store": "speculation",
    "rewrite": "speculation",
    "last_row": "prompt_logprobs",
}
