"""The tests of what all channels share, run again with a cluster as their `project`."""

from tests.channels import test_outbox, test_permissions, test_staff, test_turns
from tests.channels.relay import relay  # noqa: F401
from tests.channels.test_staff import shop  # noqa: F401

for module in (test_outbox, test_permissions, test_staff, test_turns):
    globals().update((name, test) for name, test in vars(module).items() if name.startswith("test_"))
