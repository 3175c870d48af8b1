"""The export and import dialogs."""
