"""FLAGS: from one line to the server's arguments, and what they say of cards and of the model's name."""

import json
import re
import shlex
from itertools import pairwise

from manifests.deploy import Refused

WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\])+(?=\s|$)""", re.DOTALL)
BEFORE_JSON = re.compile(r"(--?[\w.+-]+=)?(?=[{\[])")
LIKE_JSON = re.compile(r"""\{\s*["']?[\w.-]+["']?\s*:""")
GAP = re.compile(r"(\s|\\\r?\n)*")
RANKS, SERVED_NAME = "--tensor-parallel-size", "--served-model-name"
# argparse takes any unambiguous start of a flag. These are the shortest that we read.
SHORTEST = {RANKS: "--tensor", SERVED_NAME: "--served", "--hf-token": "--hf-t", "--api-key": "--api-k"}
SET_ELSEWHERE = {
    "--hf-token": "Every manifest would show it. Export HF_TOKEN, or name a Secret in STORAGE_SECRET.",
    "--api-key": "Every manifest would show it. Use COMPONENTS=api-key, which reads the Secret vllm-spyre-api-key.",
    "--model": "Set STORAGE_URI.",
}


def split(line: str) -> list[str]:
    """As a shell would, but nothing is expanded, and a JSON value needs no quotes around it."""
    words = []
    while line := line[GAP.match(line).end() :]:  # type: ignore[union-attr]
        if end := _end_of_json(line):
            words.append(line[:end])
        elif word := WORD.match(line):
            end = word.end()
            words += shlex.split(word[0])
        else:
            raise Refused("FLAGS has a quote that is not closed, or ends in a backslash.")
        line = line[end:]
    return words


def _end_of_json(line: str) -> int:
    start = BEFORE_JSON.match(line)
    try:
        end = json.JSONDecoder().raw_decode(line, start.end())[1] if start else 0
    except ValueError:
        return 0
    return 0 if line[end : end + 1].strip() else end


def read(line: str) -> list[str]:
    words = split(line)
    if words and not words[0].startswith("-"):
        raise Refused("Set FLAGS to server flags, such as --max-num-seqs=8. The model goes in STORAGE_URI.")
    for word in words:
        if _name(word) in SET_ELSEWHERE:
            raise Refused(f"Leave {_name(word)} out of FLAGS. {SET_ELSEWHERE[_name(word)]}")
    if value(words, "--port") not in (None, "8000"):
        raise Refused("Leave --port out of FLAGS. The probes and the Service use 8000.")
    if value(words, "--host") not in (None, "0.0.0.0", "::"):
        raise Refused("Leave --host out of FLAGS. The probes and the Service use the pod's address.")
    for before, word in pairwise(["", *words]):
        flag, _, text = word.partition("=") if word.startswith("-") else (before, "", word)
        _check_json(flag, text)
    return words


def _check_json(flag: str, text: str) -> None:
    """The server would refuse it only after the old pod has stopped."""
    try:
        if LIKE_JSON.match(text):
            json.loads(text)
    except ValueError:
        raise Refused(f'In FLAGS, the value of {flag} is not valid JSON. Write it bare, as in {{"a": 1}}.') from None


def _name(word: str) -> str:
    name = word.partition("=")[0].replace("_", "-")
    for full, shortest in SHORTEST.items():
        if name.startswith(shortest) and full.startswith(name):
            return full
    return RANKS if name == "-tp" else name


def value(words: list[str], flag: str) -> str | None:
    """The first value of the last use of a flag, as that is the one that counts."""
    found = None
    for word, following in zip(words, [*words[1:], ""]):
        if _name(word) == flag:
            found = word.partition("=")[2] if "=" in word else following
    return found


def with_cards(inherited: list[str], given: list[str], cards: str) -> tuple[list[str], int]:
    """Join an example's flags and the user's. Return them with the number of ranks, on which CARDS and they agree."""
    ranks = value(given, RANKS)
    if ranks is not None and not re.fullmatch(r"[1-9][0-9]*", ranks):
        raise Refused(f"In FLAGS, set {RANKS} to a whole number, such as 2.")
    if cards and ranks and cards != ranks:
        raise Refused(f"CARDS={cards} conflicts with {RANKS}={ranks} in FLAGS. Give one of them: the other follows.")
    if cards or ranks:
        inherited = [word for word in inherited if _name(word) != RANKS]
    words = inherited + given + ([f"{RANKS}={cards}"] if cards and not ranks else [])
    return words, int(value(words, RANKS) or 1)


def past_kubelet(text: str) -> str:
    """The kubelet would put a variable, such as a token, in the place of $(NAME), and make $$ one dollar."""
    return text.replace("$", "$$")


def past_template(text: str) -> str:
    """KServe runs a container's JSON through Go's templates. JSON would escape any quote but a backquote."""
    return text.replace("{{", "{{`{{`}}")


def literal(text: str) -> str:
    return past_template(past_kubelet(text))
