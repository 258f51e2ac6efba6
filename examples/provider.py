"""A provider with a wire format of its own: `pi -e provider.py --model echo/loud -p hello`."""

from collections.abc import AsyncIterator

from pi import Api, Auth, Finish, Http, Model, Part, Provider, Request, TextPart, hookimpl


async def stream(request: Request, auth: Auth, http: Http) -> AsyncIterator[Part]:
    yield TextPart(request.messages[-1].text.upper())
    yield Finish()


@hookimpl
def pi_providers() -> list[Api | Provider]:
    return [Api("echo", stream), Provider("echo", api="echo", models=[Model("loud")])]
