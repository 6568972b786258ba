# A ticket classifier, on any OpenAI-compatible model. Set MODEL_URL, MODEL and MODEL_KEY, then:
#   gepa-web apply examples/tickets/scenario.yaml && gepa-web optimize tickets
name: tickets
description: Routes a shop's support tickets. The shop has house rules that the first prompt does not state.
components:
  rules: ../../evolution/demo/tickets/rules.txt
parameters:
  temperature: {value: 0, min: 0, max: 1, step: 0.1, short: t}
evolution:
  evaluate: label
  data: ../../evolution/demo/tickets/tickets.csv # made-up tickets, written and labelled by a model
  runner:
    messages:
      - {role: system, content: "{rules}"}
      - {role: user, content: "Ticket: {input}"}
  models:
    task: {url: "${MODEL_URL}", model: "${MODEL}", api_key_env: MODEL_KEY}
  gepa:
    max_metric_calls: 300
