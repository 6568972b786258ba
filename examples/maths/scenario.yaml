# Competition maths, in the style of AIME. Set MODEL_URL, MODEL and MODEL_KEY, then:
#   gepa-web apply examples/maths/scenario.yaml && gepa-web optimize maths
# The twelve problems here were written and solved by a model, and only show that it runs.
# For real figures, name your own data set: rows with problem, answer and, if you have it, solution.
# `apply` warns that the task model never sees the solution. That is intended: only the feedback hook reads it.
name: maths
components:
  rules: prompt.txt
evolution:
  evaluate: number
  feedback: hooks:explain
  data: problems.jsonl
  columns: {input: problem, expected: answer}
  models:
    task: {url: "${MODEL_URL}", model: "${MODEL}", api_key_env: MODEL_KEY}
  gepa:
    max_metric_calls: 150
    test_passes: 5 # one pass over a few hard problems is mostly noise
