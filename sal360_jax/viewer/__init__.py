"""A page that shows panoramas and their maps from inside the sphere."""
