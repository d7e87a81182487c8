"""Obstacle maps built from processed scans."""
