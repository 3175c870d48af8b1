"""Dataset QA: the shared project, review rounds, checks, comparison and statistics."""
