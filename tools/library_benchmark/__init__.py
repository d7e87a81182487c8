"""Compares the wall time to a target score with Stable-Baselines3 and SBX."""
