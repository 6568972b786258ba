"""Model calls, runners and scorers: no Django."""
