# For another model, store its provider's key with `headrace keys set openai` (or anthropic, or gemini),
# name it here as provider:model, and restart.
model: local:HuggingFaceTB/SmolLM2-360M-Instruct

# Its chat page is at /channels/site. Add Telegram, Slack, WhatsApp or mail here: the flow serves them all.
channels:
  site: {kind: web}

memory:
  orderId: {type: string}
  orderTotal: {type: number}
  orderStatus: {type: string}
