"""Pages: thin entrances to queries and workflows."""
