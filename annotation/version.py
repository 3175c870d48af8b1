"""The release number, which files record as their writer."""

VERSION = "0.1.0"
