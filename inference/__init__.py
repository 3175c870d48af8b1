"""From an image and exemplars to a proposal. Imports no Qt."""
