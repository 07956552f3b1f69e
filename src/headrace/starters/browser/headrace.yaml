# Driving a browser needs a capable model. Store its provider's key with `headrace keys set openai`
# (or anthropic, or gemini), name it here as provider:model, and restart.
model: local:HuggingFaceTB/SmolLM2-360M-Instruct

# The example site is on this machine. Remove this once you point the task at a real one.
network:
  allow: [127.0.0.1]
