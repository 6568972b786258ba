# Tunes parameters from traffic, with no model. With a server running, and GEPA_URL and GEPA_TOKEN set:
#   gepa-web apply examples/support_agent/scenario.yaml && python examples/support_agent/agent.py 100
#   gepa-web tune support-agent
name: support-agent
description: An agent that reports its own traffic. Its work is simulated, so it needs no model.
simulated: true
parameters:
  temperature:   {value: 0.2, min: 0, max: 1, step: 0.05, short: t}
  max_steps:     {value: 80, min: 10, scale: [0.75, 1.5], short: s}
  max_llm_calls: {value: 60, min: 5, follows: max_steps}
