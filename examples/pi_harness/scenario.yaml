# Rules and a skill for the pi coding agent: npm install -g @mariozechner/pi-coding-agent
# Set MODEL_URL, MODEL and MODEL_KEY for a model that can call tools, then:
#   gepa-web apply examples/pi_harness/scenario.yaml && gepa-web optimize pi-harness
name: pi-harness
description: Answers questions on a ledger, whose conventions the first skill does not state.
components: harness
evolution:
  evaluate: number
  feedback: hooks:explain
  runner: {name: pi, workspace: workspace, timeout: 120}
  # The ledger and these questions are made up, and a model wrote their answers.
  train:
    - {input: "What did the north region take, in euros?", expected: 150}
    - {input: "How many orders did the south region have?", expected: 2}
    - {input: "What was taken for lamps, in euros?", expected: 195}
  tasks:
    - {input: "What did the south region take, in euros?", expected: 325}
    - {input: "How many orders were for desks?", expected: 2}
  test:
    - {input: "What did the west region take, in euros?", expected: 345.5}
    - {input: "How many orders were there in all?", expected: 6}
  models:
    task: {url: "${MODEL_URL}", model: "${MODEL}", api_key_env: MODEL_KEY}
  gepa:
    components: [rules, skill]
    max_metric_calls: 40
    concurrency: 2
