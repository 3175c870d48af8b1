"""Training of the `paper` and `bayesian` presets, which follow the two published methods."""
