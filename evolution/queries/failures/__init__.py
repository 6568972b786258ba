"""Failure modes in traffic: what a diagnosis reads, and what it found."""
