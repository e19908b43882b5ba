"""Model files, prediction and map files."""
