"""Annotations, images and datasets on disk. Imports neither Qt nor torch."""
