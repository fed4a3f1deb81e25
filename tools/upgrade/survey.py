"""Our uses of one vLLM, as plain records.

mypy resolves names lazily against its latest build, so one version is surveyed before the next is read.
"""

from dataclasses import dataclass

from . import symbols, uses
from .program import Program
from .uses import Use


@dataclass(frozen=True)
class Survey:
    uses: list[Use]
    modules: set[str]
    members: dict[str, set[str]]  # of each module and class that holds something we use
    abstract: dict[str, set[str]]  # what each of our subclasses leaves undefined


def take(program: Program) -> Survey:
    found = uses.find(program)
    scopes = {owner: symbols.scope(program, owner) for owner in {use.symbol.owner for use in found}}
    return Survey(
        found,
        set(program.modules),
        {owner: set(scope.names) for owner, scope in scopes.items() if scope},
        {info.fullname: set(dict(info.abstract_attributes)) for _, info in uses.subclasses(program)},
    )
