"""Sphere coordinates, projections and density maps, as pure functions."""
