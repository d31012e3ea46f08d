"""The runs: one run (`fit`), the moments of their `maps` and `residuals`, and the `loop`."""
