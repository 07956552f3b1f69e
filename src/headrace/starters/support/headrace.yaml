# For another model, store its provider's key with `headrace keys set openai` (or anthropic, or gemini),
# name it here as provider:model, and restart.
model: local:HuggingFaceTB/SmolLM2-360M-Instruct

memory:
  orderId: {type: string}
  orderTotal: {type: number}
  orderStatus: {type: string}
  customerTier: {enum: [standard, premium], default: standard}
