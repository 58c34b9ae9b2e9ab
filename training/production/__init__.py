"""The kernels that vLLM, SGLang and gemlite tune, as data for the model."""
