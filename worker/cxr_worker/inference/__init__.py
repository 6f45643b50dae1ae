"""Running model versions, in this process or on Triton."""
