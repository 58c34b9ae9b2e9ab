"""The tables of tuned configs that vLLM and SGLang load: for each count of tokens, one config."""

from .reading import FORMAT, NotATable, fits, read

__all__ = ["FORMAT", "NotATable", "fits", "read"]
