"""Rules and arithmetic on plain values: no Django, I/O or clock."""
