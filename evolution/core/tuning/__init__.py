"""One cycle of tuning: measure the variants, make candidates, project them, and choose what to propose."""
