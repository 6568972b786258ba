"""Tests a rollout against its floors and the variant it replaced: see benchmarks/guard.md."""
