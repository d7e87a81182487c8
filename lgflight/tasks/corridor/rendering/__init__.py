"""The software renderer for corridor images and their labels."""
