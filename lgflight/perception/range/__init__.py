"""Lidar scan processing."""
