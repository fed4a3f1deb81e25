"""`make merge` and `make quantize`. They run in an environment of their own, with no vLLM."""
