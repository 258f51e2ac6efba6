"""An in-process provider that replies from a script."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable

from pi import (
    Api,
    Auth,
    CallPart,
    Finish,
    Http,
    Model,
    ModelError,
    Part,
    Prices,
    Provider,
    Request,
    TextPart,
    ThinkingPart,
    Usage,
    hookimpl,
)
from pi.hooks.validation import await_if_needed
from pi.model import estimate_tokens
from pi.testing.script import Reply, say
from pi.utils import encode_json

Step = Reply | str | Callable[[Request], Reply | str | Awaitable[Reply | str]]
"""One step of a script: a `Reply`, its text, or a function that takes the `Request` and returns either."""


class ScriptedModel:
    """A plugin that provides the models `scripted/m1` and `scripted/m2`. It is `Harness.model`."""

    def __init__(self) -> None:
        self.models: list[Model] = [
            Model(id, reasoning=True, input=("text", "image"), cost=Prices(input=1, output=4)) for id in ("m1", "m2")
        ]
        """The two models. Replace them before the host starts to test other limits."""
        self.script: deque[Step] = deque()
        """The remaining steps. Each request consumes the first."""
        self.default_step: Step = "done"
        """The step to use when `script` is empty."""
        self.requests: list[Request] = []
        """Every request received, oldest first."""
        self.hang_event: asyncio.Event = asyncio.Event()
        """Set while a reply that ends in `hang` waits."""

    def reply(self, *steps: Step) -> None:
        """Append `steps` to the script."""
        self.script.extend(steps)

    @property
    def sent(self) -> str:
        """The system prompt, tools and messages of the last request, as one string to search."""
        request = self.requests[-1]
        return f"{request.system}\n{encode_json([request.tools, request.messages]).decode()}"

    @hookimpl
    def pi_providers(self) -> list[Api | Provider]:
        """Register the provider `scripted`."""
        return [Api("scripted", self._stream), Provider("scripted", "scripted", models=self.models)]

    async def _stream(self, request: Request, auth: Auth, http: Http) -> AsyncIterator[Part]:
        self.requests.append(request)
        turn = len(self.requests)
        step = self.script.popleft() if self.script else self.default_step
        answer = await await_if_needed(step(request)) if callable(step) else step
        reply = say(answer) if isinstance(answer, str) else answer
        await asyncio.sleep(0)
        if reply.status != 200:
            raise ModelError(
                f"{reply.status}: {''.join(reply.deltas)}", status=reply.status, retry_after=reply.retry_after
            )
        if reply.thinking:
            yield ThinkingPart(reply.thinking)
        for delta in reply.deltas:
            yield TextPart(delta)
        for index, (name, args) in enumerate(reply.calls):
            yield CallPart(
                args if isinstance(args, str) else json.dumps(args), index, id=f"call_{turn}_{index}", name=name
            )
        if reply.ending == "hang":
            self.hang_event.set()
            try:
                await asyncio.Future()
            finally:
                self.hang_event.clear()
        if reply.ending != "cut":
            size = reply.input_tokens or len(request.system) // 4 + sum(map(estimate_tokens, request.messages))
            yield Finish("length" if reply.ending == "length" else "stop", Usage(size, 10))
