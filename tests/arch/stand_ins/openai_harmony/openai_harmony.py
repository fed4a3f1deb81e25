"""In place of Harmony's compiled half, which only gpt-oss uses. Where a wheel has it, Python takes that first."""

PyHarmonyEncoding = PyStreamableParser = load_harmony_encoding = None


class HarmonyError(Exception):
    pass
