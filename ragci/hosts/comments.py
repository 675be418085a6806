"""Posts the report as one comment, and updates it. A failure to post is only a warning."""

import os
import time
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import httpx2

from ragci import __version__
from ragci.errors import InputError
from ragci.io.retries import Retrier, Retry, retry_after
from ragci.io.secrets import excerpt, remember
from ragci.model.protocols import Console
from ragci.report.markdown import inert, render_markdown
from ragci.report.view import View

# GitHub takes 65,536 characters. GitLab takes a million, which nobody would read.
_MAX_BYTES = 65_000
_PER_PAGE, _MAX_PAGES = 100, 100
_TIMEOUT, _RETRIES, _LONGEST_PAUSE = 20, 2, 60


class MergeRequest(NamedTuple):
    """A merge or pull request, as the job's environment describes it."""

    api_url: str
    comments: str
    """The path that lists and creates comments."""
    comment: str
    """The path of one comment, without its id."""
    commit: str
    job_url: str


def job_variable(name: str, is_number: bool = False) -> str:
    """A variable that the host sets in every job, but a container or another CI may not pass on."""
    value = os.environ.get(name, "").strip()
    if not value or (is_number and not value.isdecimal()):
        fault = "is not a number" if value else "is not set"
        raise InputError(f"{name} {fault}. Pass the CI job's own value on to ragci.")
    return value


class StickyComment(ABC):
    edit_method: str
    permission_hint: str
    headers: dict[str, str] = {}

    def __init__(self, name: str, token_env: str, console: Console) -> None:
        self._name, self._token_env, self._console = name, token_env, console
        self._marker = f"<!-- ragci: {name} -->"

    @abstractmethod
    def merge_request(self) -> MergeRequest | None:
        """None where the job doesn't run for a merge or pull request."""

    @abstractmethod
    def is_own(self, client: httpx2.Client, comment: dict[str, Any]) -> bool:
        """Whether this token wrote the comment. Anybody else could have typed the marker."""

    def publish(self, view: View) -> None:
        try:
            self._console.note(self._publish(view))
        except Exception as error:
            self._console.warn(f"No comment was posted: {self._why(error)}")

    def _why(self, error: Exception) -> str:
        if isinstance(error, InputError):
            return str(error)
        if not isinstance(error, httpx2.HTTPStatusError):
            return excerpt(f"{type(error).__name__}: {error}")
        status = error.response.status_code
        why = f"HTTP {status}, {excerpt(error.response.text, 200)}"
        is_refused = status in (401, 403, 404) and _retry_for(error) is None
        return f"{why} {self.permission_hint}" if is_refused else why

    def _publish(self, view: View) -> str:
        if (request := self.merge_request()) is None:
            return "No comment: this job doesn't run for a merge or pull request."
        if not (token := os.environ.get(self._token_env, "").strip()):
            raise InputError(f"{self._token_env} is not set. {self.permission_hint}")
        remember(token)
        link = request.job_url and f"[job](<{request.job_url}>)"
        footer = " · ".join(filter(None, [inert(self._name), request.commit[:12], link]))
        start, end = f"{self._marker}\n", f"\n<sub>{footer}</sub>"
        body = start + render_markdown(view, _MAX_BYTES - len((start + end).encode())) + end
        headers = {"Authorization": f"Bearer {token}", "User-Agent": f"ragci/{__version__}"}
        headers |= self.headers
        with httpx2.Client(base_url=request.api_url, headers=headers, timeout=_TIMEOUT) as client:
            # Each try looks for the comment again: a POST that seemed to fail may have arrived.
            retrier = Retrier(_retry_for, _RETRIES, _LONGEST_PAUSE)
            return retrier.call(lambda: self._write(client, request, {"body": body}))

    def _write(self, client: httpx2.Client, request: MergeRequest, content: dict[str, str]) -> str:
        if number := self._find(client, request.comments):
            edited = client.request(self.edit_method, f"{request.comment}/{number}", json=content)
            # Somebody may have deleted it just now.
            if edited.status_code != httpx2.codes.NOT_FOUND:
                edited.raise_for_status()
                return "Updated the comment."
        client.post(request.comments, json=content).raise_for_status()
        return "Posted a comment."

    def _find(self, client: httpx2.Client, path: str) -> int | None:
        # Pages are counted here: the address in a `Link` may be another host's, behind a proxy.
        for page in range(1, _MAX_PAGES + 1):
            response = client.get(path, params={"per_page": _PER_PAGE, "page": page})
            for found in response.raise_for_status().json():
                if str(found.get("body")).startswith(self._marker) and self.is_own(client, found):
                    return int(found["id"])
            if "next" not in response.links and not response.headers.get("x-next-page"):
                break
        return None


def _retry_for(error: BaseException) -> Retry | None:
    if not isinstance(error, httpx2.HTTPStatusError):
        return Retry() if isinstance(error, httpx2.TransportError) else None
    response, headers = error.response, error.response.headers
    if response.status_code not in (403, 429):
        return Retry() if response.is_server_error else None
    seconds = retry_after(headers)
    if seconds is None and headers.get("x-ratelimit-remaining") == "0":
        reset = headers.get("x-ratelimit-reset", "")
        seconds = int(reset) - time.time() if reset.isdecimal() else _LONGEST_PAUSE
    if seconds is None and response.status_code == 403:
        return None
    return Retry(busy=True, seconds=_LONGEST_PAUSE if seconds is None else seconds)
