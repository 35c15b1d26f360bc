"""Connect to a Ray cluster, or start a local one that uses only loopback addresses."""

import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

from growvec.errors import ClusterError

NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}
"""Disables accelerator detection: if Ray finds a TPU, it queries the cloud metadata service."""
_LOGGING_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_to_cluster(address: str | None) -> Iterator[None]:
    """Reuse an existing connection and leave it open. Otherwise, None starts a local cluster."""
    if ray.is_initialized():
        current_address = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", current_address):
            raise ClusterError(
                f"this program is connected to Ray at {current_address}, not {address}"
            )
        yield
        return
    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            # Ray installs a SIGTERM handler and never removes it.
            cleanup.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        options = _LOGGING_OPTIONS
        if address is None:
            cleanup.enter_context(isolate_local_cluster())
            # Ray sizes its object store by the available memory, within a container's limit.
            options = options | NO_ACCELERATORS | {"include_dashboard": False}
        cleanup.callback(ray.shutdown)
        try:
            if address not in (None, "auto"):  # Ray retries an unreachable address for minutes.
                host, _, port = str(address).rpartition(":")
                endpoint = (host.strip("[]"), int(port))
                socket.create_connection(endpoint, _CONNECT_TIMEOUT_SECONDS).close()
            ray.init(address or "local", **options)
        except (OSError, ValueError, RuntimeError) as error:
            action = f"join the Ray cluster at {address}" if address else "start a Ray cluster"
            raise ClusterError(f"cannot {action}: {error}") from None
        yield


@contextmanager
def isolate_local_cluster() -> Iterator[None]:
    """Make new nodes bind to loopback, require this program's token and contact no other host.

    Ray's public options are insufficient. Outside its single-machine mode, it replaces a loopback
    address with that of the interface that routes to a public DNS server. With the dashboard and
    usage reports off, it still starts the dashboard process, which probes cloud metadata services.
    The variable for single-machine mode is read on import, and nothing disables that process, so
    two private attributes are overridden. pyproject.toml bounds Ray's version for that reason.
    """
    environment = {
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    with ExitStack() as cleanup:
        cleanup.callback(_reload_ray_environment)
        cleanup.enter_context(_override_environment(environment))
        cleanup.enter_context(_override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        cleanup.enter_context(_override_attribute(Node, "start_api_server", lambda *_, **__: None))
        _reload_ray_environment()
        yield


@contextmanager
def _override_environment(variables: dict[str, str]) -> Iterator[None]:
    """Restore the whole environment on exit, since `ray.init` also sets variables."""
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


@contextmanager
def _override_attribute(target: object, name: str, value: object) -> Iterator[None]:
    """Raise AttributeError if `name` is missing, so that no cluster starts without the override."""
    original = getattr(target, name)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, original)


def _reload_ray_environment() -> None:
    """Reload the environment variables that Ray's compiled core cached on import."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
