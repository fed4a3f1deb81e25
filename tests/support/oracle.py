"""The simulated card's oracle and rules, under another name so that this process never seems to have a card."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

package = sys.modules["simulated_card"] = ModuleType("simulated_card")
package.__path__ = [str(Path(__file__).parents[1] / "card/torch_sendnn")]
greedy = import_module("simulated_card.memory").greedy
rules = import_module("simulated_card.rules")
