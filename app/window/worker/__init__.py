"""The process that owns the model, and the window's client of it."""
