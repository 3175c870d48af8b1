"""Generated images with exact annotations, for the demo, training and tests."""
