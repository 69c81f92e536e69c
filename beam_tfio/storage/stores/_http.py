"""Keeping an HTTP server's credentials from the other servers that it redirects to."""

from dataclasses import dataclass
from typing import Any

# Any other header may hold a secret. aiohttp itself drops only a few well-known ones.
_HARMLESS_HEADERS = frozenset(["accept", "accept-encoding", "host", "range", "user-agent"])


def for_one_origin(options: dict[str, Any], url: str) -> dict[str, Any]:
    """The options of an HTTP filesystem, changed so that only the URL's own server gets them."""
    session = dict(options.get("client_kwargs") or {})
    # The middleware holds only the URL's origin and not its path. All URLs on one server then have
    # equal options, so fsspec reuses one client for them.
    only_to_origin = _OnlyToOrigin("/".join(url.split("/")[:3]))
    session["middlewares"] = (*session.get("middlewares", ()), only_to_origin)
    return options | {"client_kwargs": session}


@dataclass(frozen=True)
class _OnlyToOrigin:
    """An aiohttp middleware. It sees each request as it is sent, also one after a redirect."""

    url: str

    async def __call__(self, request: Any, send: Any) -> Any:
        if not self._is_own(request.url):
            for name in list(request.headers):
                if name.lower() not in _HARMLESS_HEADERS:
                    request.headers.popall(name, None)
        return await send(request)

    def _is_own(self, target: Any) -> bool:
        own = type(target)(self.url)  # Parsed as aiohttp parses it.
        if own.host != target.host:
            return False
        is_upgrade = (own.port, target.scheme, target.port) == (80, "https", 443)
        return is_upgrade or (own.scheme, own.port) == (target.scheme, target.port)
