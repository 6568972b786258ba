"""Diagnoses of traffic, and what reviewers do with the failure modes that they find."""
