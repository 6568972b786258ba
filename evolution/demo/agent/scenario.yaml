name: demo-agent
description: >-
  A coding agent that retries a task until its checks pass. Its traffic is simulated while the demo runs.
  Approve either proposal at 20% and watch the guard.
simulated: true
parameters:
  temperature:   {value: 0.2, min: 0, max: 1, step: 0.05, short: t}
  max_steps:     {value: 80, min: 10, scale: [0.75, 1.5], short: s}
  max_llm_calls: {value: 60, min: 5, follows: max_steps}
settle_seconds: 5
