"""The built-in node types. A type is found by its name: `webhookTrigger` lives in webhook_trigger.py."""
