"""Posts to an endpoint: a few requests at a time, with retries, and never showing the key."""

import json
import logging
import os
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from marksheet.backends.endpoint_settings import EndpointSettings
from marksheet.errors import ModelError

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 600.0
# A shorter key is a placeholder such as EMPTY, which a model may well write as a word.
_SHORTEST_REAL_KEY = 12
_HTTP_LOGGERS = ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy")
_CURES = {
    404: "Check `args.base_url` and the model's name. For a server that only chats, set "
    "`backend: local-chat-completions`.",
    429: "Lower `args.num_concurrent`, or raise `args.max_retries`.",
}


class RejectedError(ModelError):
    """The server does not take a request of this kind, so asking again would not help."""


@dataclass(frozen=True)
class _Failure:
    cause: str = field(repr=False)
    cure: str
    passing: bool = True
    rejected: bool = False
    retry_after: float | None = None


class EndpointClient:
    def __init__(self, settings: EndpointSettings) -> None:
        self._settings = settings
        self._variable = settings.api_key_env or "OPENAI_API_KEY"
        self._key = os.environ.get(self._variable, "").strip()
        if settings.api_key_env and not self._key:
            raise ModelError(f"The variable {self._variable} is not set. Put the key in it.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError(f"{self._variable} holds a character that no key has. Set it again.")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=settings.timeout,
            limits=httpx.Limits(max_connections=settings.num_concurrent),
            # A proxy named in the environment cannot reach this machine's own server.
            trust_env=urlsplit(settings.base_url).hostname not in ("localhost", "127.0.0.1", "::1"),
        )
        self._resume_at = 0.0
        for name in _HTTP_LOGGERS:
            logging.getLogger(name).addFilter(self._censor)

    def close(self) -> None:
        self._http.close()
        for name in _HTTP_LOGGERS:
            logging.getLogger(name).removeFilter(self._censor)

    def post_all(self, requests: Sequence[tuple[str, dict[str, Any]]]) -> list[dict[str, Any]]:
        """The reply to each address and body. The first that fails for good stops the rest."""
        stop = threading.Event()
        pool = ThreadPoolExecutor(self._settings.num_concurrent)
        try:
            return list(pool.map(lambda sent: self._post(sent[0], sent[1], stop), requests))
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _post(self, url: str, body: dict[str, Any], stop: threading.Event) -> dict[str, Any]:
        tries, pause = 0, 0.0
        while True:
            while (
                wait := max(pause, self._resume_at - time.monotonic())
            ) > 0 and not stop.is_set():
                stop.wait(wait)
                pause = 0.0
            if stop.is_set():
                return {}  # never read: the request that failed raises
            outcome = self._try(url, body)
            if not isinstance(outcome, _Failure):
                return outcome
            tries += 1
            if not outcome.passing or tries > self._settings.max_retries:
                stop.set()
                # Raised here, outside any `except`, so that no library's message comes along.
                raise (RejectedError if outcome.rejected else ModelError)(
                    f"The endpoint {url} failed{f' {tries} times' * (tries > 1)}: "
                    f"{self._without_key(outcome.cause)[:400]}. {outcome.cure}"
                )
            if outcome.retry_after is None:
                pause = min(FIRST_PAUSE_SECONDS * 2 ** (tries - 1), 60) * random.uniform(1, 1.5)
            else:  # the limit is the server's, so every thread waits
                self._resume_at = max(self._resume_at, time.monotonic() + outcome.retry_after)

    def _try(self, url: str, body: dict[str, Any]) -> dict[str, Any] | _Failure:
        seconds = self._settings.timeout
        late = _Failure(f"no reply within {seconds:g} s", "Raise `args.timeout`.")
        deadline, content = time.monotonic() + seconds, bytearray()
        try:
            with self._http.stream("POST", url, json=body) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    # httpx times each read, so a reply that trickles would never time out.
                    if time.monotonic() > deadline:
                        return late
        except httpx.TimeoutException:
            return late
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cure = "Check that the server is running, and `args.base_url`."
            return _Failure(f"{type(error).__name__}: {error}", cure)
        text = content.decode(errors="replace")
        if len(self._key) >= _SHORTEST_REAL_KEY:
            text = self._without_key(text)
        if response.status_code != httpx.codes.OK:
            return self._refusal(response, text)
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            reply: dict[str, Any] = json.loads(text)
            if reply["choices"][0].get("finish_reason") not in ("error", "abort"):
                return reply
        return _Failure(f"its reply is no completion ({text})", "See the server's log.")

    def _refusal(self, response: httpx.Response, text: str) -> _Failure:
        status = response.status_code
        if status in (401, 403):  # the body often quotes a part of the key
            return _Failure(f"HTTP {status}", f"Check the key in {self._variable}.", passing=False)
        cause = f"HTTP {status} ({' '.join(text.split())})"
        if (status < 500 and status not in (408, 409, 429)) or status == 501:
            cure = _CURES.get(status, "Check `args.base_url`, the model's name and its limits.")
            return _Failure(cause, cure, passing=False, rejected=True)
        wait = retry_after_seconds(response.headers.get("Retry-After", ""))
        if wait is not None and wait > LONGEST_PAUSE_SECONDS:
            return _Failure(cause, f"It asks for a wait of {wait:.0f} s: run again then.", False)
        return _Failure(cause, _CURES.get(status, "See the server's log."), retry_after=wait)

    def _without_key(self, text: str) -> str:
        escaped = json.dumps(self._key)[1:-1]
        for form in {self._key, escaped, escaped.replace("/", r"\/"), quote(self._key, safe="")}:
            text = text.replace(form, "[key]") if form else text
        return text

    def _censor(self, record: logging.LogRecord) -> bool:
        """httpx logs the server's status line and headers."""
        record.msg, record.args = self._without_key(record.getMessage()), None
        return True


def retry_after_seconds(header: str) -> float | None:
    """The header holds seconds or a date."""
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
