"""Starts a Ray that stays on loopback, or joins a cluster. Nothing else in the project calls `ray.init`."""

import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from harness.running.processes.child_process import ChildLostError
from harness.running.processes.process_setup import WORKER_VARIABLES, set_environment_variables
from harness_datasets.support.errors import InputError

QUIET_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    # Under `uv run`, Ray would upload the working directory and build an environment for each worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# Despite its name this works on Linux: Ray serves on 127.0.0.1, and does not look for a route to a public address.
LOOPBACK_VARIABLES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
CONNECT_TIMEOUT_SECONDS = 5


@contextmanager
def connect_ray(address: str | None = None, *, cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Connect this process to the cluster at `address`, or to a private Ray with these `cpus` and `gpus`."""
    with ExitStack() as stack:
        stack.enter_context(set_environment_variables(QUIET_VARIABLES))
        logging_options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
        if address is None:
            # Without a token any local user could run code in it. This one is written nowhere.
            token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
            stack.enter_context(set_environment_variables(token))
            stack.enter_context(restrict_to_loopback())
            import ray

            with set_environment_variables(WORKER_VARIABLES), _translate_start_errors():
                ray.init(address="local", include_dashboard=False, num_cpus=cpus, num_gpus=gpus, **logging_options)
        else:
            import ray

            if is_loopback_cluster(address):
                stack.enter_context(restrict_to_loopback())
            with _translate_connection_errors(address):
                ray.init(address=address, runtime_env={"env_vars": WORKER_VARIABLES}, **logging_options)
        yield


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Any Ray node that starts within the block serves on 127.0.0.1 and contacts nothing else.

    These are the only private names of Ray that the project changes. A test traces its system calls.
    """
    with (
        set_environment_variables(QUIET_VARIABLES | LOOPBACK_VARIABLES),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # The API server queries three cloud metadata services, whatever the settings. Nothing here needs it.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def is_loopback_cluster(address: str) -> bool:
    """Return whether all nodes of the cluster at `address` are on loopback.

    It raises at once for an unreachable address, where Ray would retry for minutes.
    """
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    if address == "auto":
        return False
    host, port = parse_address(address)
    with _translate_connection_errors(address):
        socket.create_connection((host, port), CONNECT_TIMEOUT_SECONDS).close()
        if host not in LOOPBACK_HOSTS:
            return False
        nodes = GcsClient(address=address).get_all_node_info(timeout=CONNECT_TIMEOUT_SECONDS)
    return all(node.node_manager_address in LOOPBACK_HOSTS for node in nodes.values())


def parse_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(
        f"--address {address!r} is neither HOST:PORT nor auto. Run the harness on a node of the cluster and give "
        "the head's address, as in 10.0.0.1:6379. Ray Client (ray://) cannot stream a trial's iterations."
    )


@contextmanager
def _translate_connection_errors(address: str) -> Iterator[None]:
    from ray.exceptions import AuthenticationError

    try:
        yield
    except AuthenticationError as error:
        raise InputError(
            f"The Ray cluster at {address} refused this machine's token. Copy ~/.ray/auth_token from the head node, "
            "or set RAY_AUTH_TOKEN, and give RAY_AUTH_MODE the value that it has there."
        ) from error
    except (OSError, RuntimeError) as error:
        reason = " ".join(str(error.__cause__ or error).split())
        if "Version mismatch" in reason:
            raise InputError(f"Every machine needs the same Ray and Python. {reason}") from error
        raise InputError(
            f"Cannot join a Ray cluster at {address}: {reason.rstrip('.')}. Check that it is up, and that this "
            "machine is one of its nodes. Without --address, the harness starts a Ray of its own."
        ) from error


@contextmanager
def _translate_start_errors() -> Iterator[None]:
    """Let the caller try again. A raylet aborts if its agents take 15 s to start, as they can on a busy machine."""
    try:
        yield
    except Exception as error:  # Ray raises the base class.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__
        hint = "The machine may be overloaded, and --inline needs no Ray"
        raise ChildLostError(f"Ray did not start ({cause}). {hint}") from error
