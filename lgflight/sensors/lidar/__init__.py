"""Lidar drivers and the thread that reads them."""
