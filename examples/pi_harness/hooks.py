def explain(task: str, output: str, score: float) -> str | None:
    """With None, the scorer's own sentence stands."""
    if score < 1:
        return "Wrong. Amounts are in cents, and a row whose status is V was voided and counts for nothing."
    return None
