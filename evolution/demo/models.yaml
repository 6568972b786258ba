# The models that pages may pick by name. These two are the demo's simulation.
simulated-router: {url: "simulated:tickets", model: simulated-router}
simulated-reflector: {url: "simulated:tickets", model: simulated-reflector}
