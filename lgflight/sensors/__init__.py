"""Lidar and camera drivers, and readers of recorded data."""
