"""Fetching files, with retries and a limit on their size."""

import logging
import urllib.request
from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar
from urllib.error import HTTPError
from urllib.request import Request

import tenacity

from manygwas.errors import InputError
from manygwas.system.files import atomic
from manygwas.system.progress import Progress

logger = logging.getLogger(__name__)

T = TypeVar("T")
PAUSES = (2.0, 10.0, 60.0)  # seconds before each further attempt
TIMEOUT, BRIEF_TIMEOUT = 120, 30
PAGE_MB = 20  # the most that a listing, metadata or an answer of an API may have


class UnreachableError(InputError):
    """A failure that may pass, and so is never a reason to go on without a trait."""


def fetch(address: str, path: Path, shown: str, limit_mb: float | None = None) -> None:
    """`shown` is what messages call it, since an address may be secret."""

    def copy(timeout: float) -> None:
        fix = "Give a smaller file, or raise `cross_trait.max_download_mb`."
        with atomic(path) as private, private.open("wb") as stream:
            stream.writelines(_pieces(address, shown, timeout, limit_mb, fix))

    attempted(copy, shown)


def page(request: str | Request, shown: str, timeout: float) -> bytes:
    return b"".join(_pieces(request, shown, timeout, PAGE_MB, "Check `cross_trait.mirrors`."))


def attempted(request: Callable[[float], T], shown: str, patient: bool = True) -> T:
    """`request` takes a timeout."""
    attempts = len(PAUSES) + 1 if patient else 1
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(attempts),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, PAUSES)),
        before_sleep=lambda state: logger.info(f"{shown}: attempt {state.attempt_number} failed"),
    )
    try:
        return retrying(request, TIMEOUT if patient else BRIEF_TIMEOUT)
    except HTTPError as error:
        raise InputError(
            f"{shown} was refused ({error}). Check the address. If it needs a login, "
            "download the file yourself and give its path."
        ) from None
    except tenacity.RetryError as error:
        raise UnreachableError(
            f"{shown} could not be downloaded in {attempts} attempts "
            f"({error.last_attempt.exception()}). Run again, on a machine that reaches it: "
            "finished traits are kept."
        ) from None


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    is_final = isinstance(error, InputError) or getattr(error, "filename", None)  # as a full disk
    return isinstance(error, OSError | HTTPException | ValueError) and not is_final


def _pieces(
    request: str | Request, shown: str, timeout: float, limit_mb: float | None, fix: str
) -> Iterator[bytes]:
    """A server may state no size, or a false one, so what arrives is counted too."""

    def require_within(size: float) -> None:
        if limit_mb and size > 1e6 * limit_mb:
            raise InputError(f"{shown} is over the limit of {limit_mb:,g} MB for a download. {fix}")

    with urllib.request.urlopen(request, timeout=timeout) as reply:
        require_within(stated := int(reply.headers.get("Content-Length") or 0))
        progress = Progress(f"bytes of {shown}", stated)
        while data := reply.read(2**20):
            progress.advance(len(data))
            require_within(progress.done)
            yield data
    if stated and progress.done != stated:
        raise ConnectionError(f"it ended after {progress.done:,.0f} of {stated:,} bytes")
