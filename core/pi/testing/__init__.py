"""The test kit: the real host with a scripted model and a scripted user.

Installing `pi-host` gives pytest a fixture named `pi`, which is a `Harness`.
"""

# Lazy, because pytest imports this package in every project of the environment.
lazy from pi.testing.harness import Harness
lazy from pi.testing.model import ScriptedModel, Step
lazy from pi.testing.script import Reply, call, fail, say
lazy from pi.testing.server import ScriptedServer
lazy from pi.testing.ui import ScriptedUI

__all__ = ["Harness", "Reply", "ScriptedModel", "ScriptedServer", "ScriptedUI", "Step", "call", "fail", "say"]
