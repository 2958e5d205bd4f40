"""Blades, meshes, metrics and wall distance."""
