"""Runs and scores episodes on a simulation backend."""
