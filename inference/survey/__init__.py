"""Counts of a directory of images: stored results, groups, statistics, spot checks and reports. No Qt."""
