from typing import Any, Literal

from headrace.engine.trigger import Trigger, TriggerSettings


class ManualSettings(TriggerSettings):
    trigger_type: Literal["manual", "webhook", "schedule"] = "manual"
    """With `webhook` or `schedule`, this is a webhookTrigger or scheduleTrigger and takes its settings."""


class ManualTrigger(Trigger[ManualSettings]):
    """Starts a run from Python, the command line or the API. It emits its input."""

    type_name = "trigger"
    is_manual = True
    needs_singleton = False

    @classmethod
    def respell(cls, written: dict[str, Any]) -> dict[str, Any]:
        kind = str(written.get("triggerType")).strip().lower()
        if kind not in ("webhook", "schedule"):
            return written
        return {key: value for key, value in written.items() if key != "triggerType"} | {
            "type": f"{kind}Trigger"
        }
