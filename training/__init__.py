"""Training, fine-tuning, calibration and evaluation. Imports no Qt."""
