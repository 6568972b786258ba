from typing import Any


def explain(task: Any, output: str, score: float) -> str:
    """Says what kind of miss it was, and how the problem is solved."""
    if score == 1:
        return f"Right. The answer is {task.expected}."
    if task.expected in output.split():
        miss = "The right number appears in the reply, but is not given as its final answer."
    elif "\\boxed" not in output:
        miss = "No final answer is marked. Put it in \\boxed{}."
    else:
        miss = "The working reaches a wrong number."
    return f"Wrong. {miss} The answer is {task.expected}. {task.extra.get('solution', '')}".strip()
