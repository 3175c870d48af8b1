"""The Counts workspace, for farm staff. Its text has no machine-learning terms."""
