def answer(variant: object, task: str) -> str:
    return task
