"""The window, the command line and reports."""
