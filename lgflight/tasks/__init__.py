"""One package per task, the interfaces that each implements, and their registry."""
