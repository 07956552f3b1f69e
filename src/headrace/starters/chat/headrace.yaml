# For another model, store its provider's key with `headrace keys set openai` (or anthropic, or gemini),
# name it here as provider:model, and restart.
model: local:HuggingFaceTB/SmolLM2-360M-Instruct

# A chat page at /channels/site. To embed it in your own site, add: origins: ["https://shop.example"]
channels:
  site: {kind: web}
