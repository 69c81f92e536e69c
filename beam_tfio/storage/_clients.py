"""A store's clients: one that all threads share, or a pool that lends each to one at a time."""

import contextlib
import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from beam_tfio._errors import BeamTfioError
from beam_tfio._threads import is_shutting_down
from beam_tfio.storage.stores._faults import FaultKind, kind_of_fault
from beam_tfio.storage.stores._store import Client, Store

_PATIENCE_SECONDS = 2.0


class Clients:
    def __init__(self, store: Store, connect: Callable[[], Client]) -> None:
        self._store = store
        self._connect = connect
        self._logins = threading.Semaphore(store.logins)
        self._returned = threading.Condition()
        self._idle: list[Client] = []
        self._open = 0
        self._shared: Client | None = None

    def take(self) -> Client:
        if self._store.shares_client:
            return self._shared_client()
        with self._returned:
            # Open files can hold all of the clients for a long time. To avoid a deadlock, we exceed
            # the connection limit if no client is returned in time.
            self._returned.wait_for(
                lambda: self._idle or self._open < self._store.connections, _PATIENCE_SECONDS
            )
            if self._idle:
                return self._idle.pop()
            self._open += 1
        try:
            with self._logins:
                return self._connect()
        except BaseException:
            self._forget(1)
            raise

    def give_back(self, client: Client, *, is_broken: bool) -> None:
        if self._store.shares_client:
            return
        with self._returned:
            self._idle.append(client)
            self._returned.notify()
            dropped: list[Client] = []
            if is_broken:
                # What broke this connection has most likely broken the idle ones too.
                dropped = self._idle
                self._idle = []
        for client in dropped:
            with contextlib.suppress(Exception):
                self._store.disconnect(client)
        self._forget(len(dropped))

    def _forget(self, count: int) -> None:
        with self._returned:
            self._open -= count
            self._returned.notify(count)

    def _shared_client(self) -> Client:
        with self._returned:
            if self._shared is None:
                self._shared = self._connect()
        if is_shutting_down():
            from fsspec.asyn import get_loop

            # The event loop resolves host names in a thread pool, and thread pools refuse new work
            # once the interpreter is shutting down.
            get_loop().set_default_executor(_CallersThread())
        return self._shared


class Loan:
    """The use of a client, for a `with` block or for as long as a file is open."""

    def __init__(self, clients: Clients | None) -> None:
        self.client = clients and clients.take()
        self._clients = clients
        self._is_broken = False

    def note(self, error: BaseException) -> None:
        """Marks the client as broken if this error may have left its connection unusable."""
        # After an interrupt, half of an answer may still be waiting on the connection.
        if isinstance(error, KeyboardInterrupt) or (
            not isinstance(error, BeamTfioError) and kind_of_fault(error) is FaultKind.TRANSIENT
        ):
            self._is_broken = True

    def end(self) -> None:
        clients = self._clients
        self._clients = None
        if clients:
            clients.give_back(self.client, is_broken=self._is_broken)

    def __enter__(self) -> Client:
        return self.client

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self.note(error)
        self.end()


class _CallersThread(ThreadPoolExecutor):
    """An executor that runs each call immediately, in the thread that submits it."""

    def submit(self, call: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        outcome: Future[Any] = Future()
        try:
            outcome.set_result(call(*arguments, **options))
        except Exception as error:
            outcome.set_exception(error)
        return outcome


_POOLS: dict[tuple[int, Hashable], Clients] = {}


def pool_for(server: Hashable, store: Store, connect: Callable[[], Client]) -> Clients:
    """The same pool for all of a process's URLs on one server, so that its limits hold."""
    return _POOLS.setdefault((os.getpid(), server), Clients(store, connect))
