"""The decorators that mark hook specifications and implementations."""

import pluggy

hookspec = pluggy.HookspecMarker("pi")
"""Marks a function as the specification of a hook. A plugin returns its specifications from `pi_hookspecs`."""

hookimpl = pluggy.HookimplMarker("pi")
"""Marks a function as the implementation of the hook of the same name.

`@hookimpl(tryfirst=True)` and `@hookimpl(trylast=True)` move it to the front or the back of the call order.
"""
