"""Train drone policies on a CPU and fly them on PX4."""
