"""Make requests to a store through fsspec, with retries. No message holds a URL's secrets."""

import errno
import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import fsspec
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from paracap.data_shards.common.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")

SILENT_SECONDS = 30
RETRY_SECONDS = 120
FIRST_RETRY_SECONDS = 5  # A server that has never answered is more likely a wrong address.
WARN_SECONDS = 5
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}
_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][\w+-]*)://(?P<user>[^/?#]*@)?(?P<host>[^/?#]*)"
    r"(?P<path>[^?#]*)(?P<query>[^#]*).*",
    re.DOTALL,
)
# Once it is set, nobody waits for this thread's answer. Its retries would only hold up the exit.
ABANDONED: ContextVar[threading.Event] = ContextVar("abandoned")


class RefusedError(UserError):
    """The store has refused a request, so a retry would not help."""


class Client:
    def __init__(self, url: str) -> None:
        scheme, user, host, path, query = _split(url)
        self._is_http = scheme in ("http", "https")
        # Without a password it may be a token over HTTP, and is a container on Azure.
        shown = "" if self._is_http or ":" in user else user
        self.name = f"{scheme}://{shown}{host}{path}"
        _require_driver(scheme, self.name)
        self._query = query if self._is_http else ""
        root = f"{scheme}://{user}{host}{path}{'' if self._is_http else query}"
        try:
            self._system, self._root = fsspec.url_to_fs(root, **self._options())
        except Exception as error:  # Each store's driver has errors of its own.
            raise UserError(
                f"Cannot open {self.name} ({_reason(error)}). Check the URL and your credentials."
            ) from None
        # fsspec's general cat_file opens a buffered file, which reads 5 MiB beyond each range.
        # The driver for SMB has no such buffer, and would hand the option on to its library.
        method = getattr(self._system.cat_file, "__func__", None)
        reads_ahead = method is fsspec.AbstractFileSystem.cat_file and scheme != "smb"
        self._read_options = {"cache_type": "none"} if reads_ahead else {}
        self._has_answered = self._has_warned = False

    def _options(self) -> dict[str, Any]:
        if not self._is_http:
            return {}
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)
        # Quoting a redirect's target anew would break the signature of a signed URL.
        session = {"timeout": timeout, "trust_env": True, "requote_redirect_url": False}
        return {"client_kwargs": session}

    def size(self, file: str) -> int | None:
        return self._with_retries(file, self._system.size)

    def fetch(self, file: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return a range of a file's bytes.

        A server may ignore the range, and send the whole file.
        """

        def request(address: str) -> bytes:
            try:
                return self._system.cat_file(address, start=start, end=end, **self._read_options)
            except Exception as error:
                invalid = type(error) is OSError and error.errno == errno.EINVAL  # So says s3fs.
                if start and (invalid or _status(error) == 416):
                    return b""  # As a local read beyond a file's end gives.
                raise

        return self._with_retries(file, request)

    def _with_retries(self, file: str, request: Callable[[str], T]) -> T:
        address = f"{self._root}/{quote(file) if self._is_http else file}{self._query}"
        answer = Retrying(
            retry=retry_if_exception_type(Exception),  # Each store's driver has errors of its own.
            wait=wait_exponential(0.02, max=5),
            before_sleep=partial(self._give_up_or_warn, f"{self.name}/{file}"),
            sleep=_sleep_unless_abandoned,
        )(request, address)
        self._has_answered, self._has_warned = True, False
        return answer

    def _give_up_or_warn(self, place: str, state: RetryCallState) -> None:
        assert state.outcome is not None
        error, waited = state.outcome.exception(), state.seconds_since_start or 0
        assert error is not None
        if isinstance(error, FileNotFoundError) and self._is_http:
            error = error.__cause__ or error  # fsspec calls any failure to learn a size so.
        status = _status(error)
        if isinstance(error, FileNotFoundError) or status in (404, 410):
            raise FileNotFoundError(errno.ENOENT, "No such file", place) from None
        failure = f"Cannot fetch {place} ({_reason(error)})."
        if isinstance(error, PermissionError) or (400 <= status < 500 and status not in (408, 429)):
            raise RefusedError(f"{failure} Check the URL and your credentials.") from None
        if waited >= (RETRY_SECONDS if self._has_answered else FIRST_RETRY_SECONDS):
            raise UserError(
                f"{failure} Check the URL and the server, and run the same command again."
            ) from None
        if waited >= WARN_SECONDS and not self._has_warned:
            self._has_warned = True
            log.warning(f"{failure} Trying again for up to {RETRY_SECONDS} s.")


def _sleep_unless_abandoned(seconds: float) -> None:
    if ABANDONED.get(threading.Event()).wait(seconds):
        raise CancelledError


def _split(url: str) -> tuple[str, str, str, str, str]:
    """Return a URL's scheme, user with its @, host, path, and query with its ?."""
    parts = _URL.fullmatch(url)
    if not parts or "://" in parts["host"] + parts["path"]:
        raise UserError(
            "The data's URL must look like https://host/folder or s3://bucket/folder, "
            "without chains (::)."
        )
    user = parts["user"] or ""
    # There is no telling where such a password ends, so no part of the URL can be shown.
    if ":" in user + parts["host"] and "@" in url[parts.end("host") :]:
        raise UserError(
            "The data's URL has an @ after its host. In a password, write / as %2F, ? as %3F and "
            "# as %23. Elsewhere, write @ as %40."
        )
    return parts["scheme"].lower(), user, parts["host"], parts["path"].rstrip("/"), parts["query"]


def _require_driver(scheme: str, name: str) -> None:
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        fix = f"Run: pip install {_PACKAGES[scheme]}" if scheme in _PACKAGES else error
        raise UserError(f"Reading {name} needs fsspec's driver for {scheme}. {fix}") from None
    except ValueError:
        raise UserError(
            f"Cannot read {name}: fsspec knows no '{scheme}'. Use https, s3, gs or az."
        ) from None


def _status(error: BaseException) -> int:
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else 0


def _reason(error: BaseException) -> str:
    """Name an error by its status or type. Its own text may hold the URL's secrets."""
    return f"status {status}" if (status := _status(error)) else type(error).__name__
