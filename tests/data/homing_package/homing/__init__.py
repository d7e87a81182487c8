"""An example task, packaged as a user would: fly level to a goal in open space."""
