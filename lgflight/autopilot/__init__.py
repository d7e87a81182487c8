"""The interface to an autopilot, its PX4 implementation, and PX4's file formats."""
