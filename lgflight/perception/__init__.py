"""Lidar and camera processing."""
