"""Tags a thread's I/O, for rules that match `context`."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from weir._native import set_context

_Function = TypeVar("_Function", bound=Callable[..., Any])

_LONGEST_TAG_BYTES = 125


class _Thread(threading.local):
    def __init__(self) -> None:
        # Innermost last. Generators and coroutines may leave their blocks in any order.
        self.entered: list[context] = []


_thread = _Thread()


class context:
    """Tags this thread's calls on stores, and under `weir run` its ordinary file calls, in a block or a function."""

    def __init__(self, tag: str | bytes) -> None:
        self._tag = os.fsencode(tag)
        if len(self._tag) > _LONGEST_TAG_BYTES or b"\0" in self._tag:
            raise ValueError(f"a context has at most {_LONGEST_TAG_BYTES} bytes, and no NUL")

    def __enter__(self) -> None:
        _thread.entered.append(self)
        set_context(self._tag)

    def __exit__(self, *exception: object) -> None:
        entered = _thread.entered
        if self in entered:
            del entered[-1 - entered[::-1].index(self)]
        if entered:
            set_context(entered[-1]._tag)
        else:
            set_context()

    def __call__(self, function: _Function) -> _Function:
        import inspect  # It is slow to import, and only a decorator needs it.

        checks = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
        if any(check(function) for check in checks):
            raise TypeError("a generator or a coroutine runs after its call has returned; use `with` inside it")

        @functools.wraps(function)
        def tagged(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        return cast(_Function, tagged)
