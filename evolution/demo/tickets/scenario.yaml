name: demo-tickets
description: Routes a shop's support tickets. The shop has house rules that the first prompt does not state.
components:
  rules: rules.txt
parameters:
  temperature: {value: 0, min: 0, max: 1, step: 0.1, short: t}
evolution:
  evaluate: label
  data: tickets.csv # made-up tickets, written and labelled by a model
  models:
    task: {url: "simulated:tickets", model: simulated-router, price: {input: 2.5, output: 10}}
    reflection: {url: "simulated:tickets", model: simulated-reflector, price: {input: 2.5, output: 10}}
  gepa:
    max_metric_calls: 240
    concurrency: 32
