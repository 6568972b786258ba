# Set MODEL_URL, MODEL and MODEL_KEY, and install requirements.txt beside gepa-web. Then:
#   gepa-web apply examples/frameworks/dspy.yaml && gepa-web optimize dspy
name: dspy
components: {route.predict: prompt.txt, route.predict.demos: demos.jsonl}
kinds: {"*.predict": rules, "*.demos": file} # a name with a dot would be a file, which no search rewrites
evolution:
  runner: {name: python, function: "dspy_agent:run"}
  evaluate: exact
  data: tickets.csv # made-up tickets, written by a model
  models:
    reflection: {url: "${MODEL_URL}", model: "${MODEL}", api_key_env: MODEL_KEY}
  gepa: {max_metric_calls: 60}
traces: {sessions: conversation}
