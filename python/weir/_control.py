"""A client of the control API: JSON-RPC 2.0 on the daemon's socket, one message a line."""

from __future__ import annotations

import errno
import json
import os
import socket
from collections.abc import Iterable, Mapping
from typing import Any

from weir._native import find_daemon
from weir._types import Path

_SOCKET_NAME = "weir.sock"
_LONGEST_SOCKET_PATH = 107


class ControlError(OSError):
    """The daemon has refused a call. `code` is JSON-RPC's, and `data` has the error's place in a file, or is None."""

    code: int
    data: dict[str, Any] | None


class _NotFoundError(ControlError, FileNotFoundError):
    pass


class _DeniedError(ControlError, PermissionError):
    pass


_ERRORS: dict[int, tuple[type[ControlError], int]] = {
    -32700: (ControlError, errno.EINVAL),
    -32600: (ControlError, errno.EINVAL),
    -32601: (ControlError, errno.ENOSYS),
    -32602: (ControlError, errno.EINVAL),
    -32001: (_NotFoundError, errno.ENOENT),
    -32002: (_DeniedError, errno.EACCES),
}


def _result_of(response: dict[str, Any]) -> Any:
    if (reported := response.get("error")) is None:
        return response["result"]
    kind, number = _ERRORS.get(reported["code"], (ControlError, errno.EIO))
    error = kind(number, reported["message"])
    error.code, error.data = reported["code"], reported.get("data")
    raise error


def _request(number: int, method: str, params: Mapping[str, object]) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": dict(params)}


class Control:
    """What `connect` returns. It connects for each call, so it holds nothing, and follows a daemon that restarts."""

    def __init__(self, directory: str, timeout: float | None) -> None:
        self.directory = directory
        self.timeout = timeout

    def call(self, method: str, /, **params: object) -> Any:
        """The method's result, as `json` reads it."""
        return _result_of(self._exchange(_request(0, method, params)))

    def batch(self, calls: Iterable[tuple[str, Mapping[str, object]]]) -> list[Any]:
        """The results of these methods and parameters. Their changes apply together or not at all."""
        requests = [_request(number, method, params) for number, (method, params) in enumerate(calls)]
        responses = self._exchange(requests) if requests else []
        if isinstance(responses, dict):
            _result_of(responses)
        # The changes that were only undone have errors too. Theirs is the general code, so any other is the cause.
        for response in responses:
            if response.get("error", {}).get("code", -32000) != -32000:
                _result_of(response)
        return [_result_of(response) for response in responses]

    def _exchange(self, message: object) -> Any:
        line = json.dumps(message, default=os.fsdecode, allow_nan=False, separators=(",", ":")).encode() + b"\n"
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(self.timeout)
                self._connect(connection)
                connection.sendall(line, socket.MSG_NOSIGNAL)
                with connection.makefile("rb") as answers:
                    answer = answers.readline()
        except (FileNotFoundError, ConnectionRefusedError):
            raise OSError(errno.ENOENT, f"no daemon at {self.directory}; start one with `weir daemon`") from None
        except socket.timeout:
            raise OSError(
                errno.ETIMEDOUT, f"the daemon did not answer within {self.timeout} s; is it stopped?"
            ) from None
        if not answer.endswith(b"\n"):
            raise OSError(errno.ECONNRESET, "the daemon closed the connection before it answered")
        return json.loads(answer)

    def _connect(self, connection: socket.socket) -> None:
        path = os.fsencode(os.path.join(self.directory, _SOCKET_NAME))
        if len(path) <= _LONGEST_SOCKET_PATH:
            connection.connect(path)
            return
        directory = os.open(self.directory, os.O_PATH | os.O_DIRECTORY)
        try:
            connection.connect(f"/proc/self/fd/{directory}/{_SOCKET_NAME}")
        finally:
            os.close(directory)

    def __enter__(self) -> Control:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close."""

    def __repr__(self) -> str:
        return f"<weir.Control {self.directory!r}>"


def connect(directory: Path | None = None, *, timeout: float | None = 60) -> Control:
    """Finds the daemon in `directory`, or the one that `weir` would. A call waits `timeout` seconds for its answer."""
    return Control(find_daemon() if directory is None else find_daemon(os.fsencode(directory)), timeout)
