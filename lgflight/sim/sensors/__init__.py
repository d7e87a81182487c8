"""Ray casting for simulated range sensors."""
