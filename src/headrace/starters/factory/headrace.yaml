# provider:model, for every node that names none.
model: local:HuggingFaceTB/SmolLM2-360M-Instruct

brokers:
  # If MQTT_URL is not set, `headrace simulate` starts a broker and sets it.
  default: {url: "${env.MQTT_URL}"}
