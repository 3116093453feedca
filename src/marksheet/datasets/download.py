"""One file over HTTP: whole and checked, or not at all."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import httpx
import tenacity

from marksheet.atomic import replacing
from marksheet.errors import DataError
from marksheet.hashing import file_digest
from marksheet.progress import Progress

ATTEMPTS = 4
FIRST_WAIT_SECONDS = 1.0
_TIMEOUT = httpx.Timeout(30, connect=5)
_LINKED_SHA256 = re.compile(r'"?([0-9a-f]{64})"?')


class DownloadError(DataError):
    """Its message is one line, to be listed beside the other sources' reasons."""


class NotFoundError(DownloadError):
    pass


class _TransientError(DownloadError):
    pass


def download(
    url: str,
    target: Path,
    sha256: str | None,
    progress: Progress,
    *,
    label: str,
    headers: Mapping[str, str] | None = None,
) -> None:
    if sha256 and target.is_file() and file_digest(target) == sha256:
        return

    def announce(state: tenacity.RetryCallState) -> None:
        cause = state.outcome and state.outcome.exception()
        progress.say(f"{label}: {cause}; trying again.")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_TransientError),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=FIRST_WAIT_SECONDS),
        before_sleep=announce,
        reraise=True,
    )
    retrying(_attempt, url, target, sha256, progress, label, headers or {})


def _attempt(
    url: str,
    target: Path,
    sha256: str | None,
    progress: Progress,
    label: str,
    headers: Mapping[str, str],
) -> None:
    # An archive that the server marks as gzip-encoded would be unpacked on the way, and so fail
    # its checksum. Ask for the bytes as they are, and read them raw.
    headers = {**headers, "Accept-Encoding": "identity"}
    try:
        with httpx.stream(
            "GET", url, headers=headers, timeout=_TIMEOUT, follow_redirects=True
        ) as response:
            _check_status(response, target.name)
            _save(response, target, sha256 or _announced_sha256(response), progress, label)
    # A machine with no network comes here on every run, so failing to connect is never retried.
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise DownloadError(f"cannot reach {error.request.url.host} ({error})") from error
    except (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError) as error:
        raise _TransientError(f"the transfer of {target.name} broke off ({error})") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DownloadError(f"cannot ask for {target.name} ({error})") from error
    except OSError as error:
        raise DownloadError(f"cannot save {target} ({error.strerror})") from error


def _check_status(response: httpx.Response, name: str) -> None:
    status = response.status_code
    if status == httpx.codes.OK:
        return
    reason = f"{response.url.host} answered {status} {response.reason_phrase} for {name}"
    if status == httpx.codes.NOT_FOUND:
        raise NotFoundError(reason)
    if response.is_server_error or status in (408, 429):
        raise _TransientError(reason)
    raise DownloadError(reason)


def _announced_sha256(response: httpx.Response) -> str | None:
    """The hub names a large file's checksum as it redirects to the file's store."""
    for hop in (*response.history, response):
        if match := _LINKED_SHA256.fullmatch(hop.headers.get("X-Linked-ETag", "")):
            return match[1]
    return None


def _save(
    response: httpx.Response, target: Path, sha256: str | None, progress: Progress, label: str
) -> None:
    total = int(response.headers.get("Content-Length", 0)) or None
    hasher, done = hashlib.sha256(), 0
    with replacing(target) as scratch:
        try:
            with scratch.open("wb") as file:
                for chunk in response.iter_raw(1 << 18):
                    file.write(chunk)
                    hasher.update(chunk)
                    done += len(chunk)
                    progress.advance(label, done, total)
        finally:
            if done and done != total:
                progress.advance(label, done, done)  # Ends a bar that will never fill.
        if sha256 and hasher.hexdigest() != sha256:
            raise DownloadError(
                f"{target.name} has the wrong checksum "
                f"(SHA-256 {hasher.hexdigest()[:12]}..., expected {sha256[:12]}...)"
            )
