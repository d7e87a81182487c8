"""Readers of recorded scans, point clouds, meshes and images."""
