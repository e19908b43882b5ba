"""The `sal360` command."""
