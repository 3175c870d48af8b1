"""Dataset formats. Each module converts between one format and `Annotation` values."""
