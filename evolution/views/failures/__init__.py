"""The Failures pages."""
