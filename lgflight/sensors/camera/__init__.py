"""Camera capture and detection sources."""
