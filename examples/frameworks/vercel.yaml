# Set MODEL_URL, MODEL and MODEL_KEY. In this folder, on Node 22, run `npm install` and add the client as
# client-js/README.md says. Then:
#   gepa-web apply examples/frameworks/vercel.yaml && gepa-web optimize vercel
name: vercel
components: {rules: prompt.txt}
evolution:
  runner: {name: command, command: [node, vercel_agent.mjs], format: json, env: [PATH, MODEL_URL, MODEL, MODEL_KEY]}
  evaluate: contains
  data: tickets.csv # made-up tickets, written by a model
  models:
    reflection: {url: "${MODEL_URL}", model: "${MODEL}", api_key_env: MODEL_KEY}
  gepa: {max_metric_calls: 60}
traces: {sessions: conversation}
