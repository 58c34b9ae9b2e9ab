"""Building, checking and timing kernels, in code that every backend and device shares."""
