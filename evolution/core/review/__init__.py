"""Diffs, merges and concerns about a change."""
