"""The policy bundle format, and inference without torch."""
