"""The desktop application. Its process never imports torch."""
