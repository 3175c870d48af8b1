"""The neural network modules that every preset is built from."""
