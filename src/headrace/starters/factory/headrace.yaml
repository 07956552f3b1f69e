# provider:model, for every node that names none.
model: local:HuggingFaceTB/SmolLM2-360M-Instruct

brokers:
  # `headrace simulate` starts a broker here, unless one is running. For a real plant, replace the whole URL.
  default: {url: "mqtt://127.0.0.1:18830?version=3.1.1"}
