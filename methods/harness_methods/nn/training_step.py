"""Optimisers, their schedules, and the training step."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from harness_methods.contract import Runtime
from harness_methods.nn.replay import GraphRecorder, ReplayedFunction

MIN_LOG_INTERVAL, LOGS_PER_RUN = 10, 20


def _get_parameters(networks: Iterable[nn.Module]) -> list[nn.Parameter]:
    return [parameter for network in networks for parameter in network.parameters()]


def build_adam(networks: Iterable[nn.Module], rate: float, weight_decay: float) -> Optimizer:
    parameters = _get_parameters(networks)
    on_gpu = parameters[0].is_cuda
    # A captured step sees a changed rate only if the rate lives on the device.
    initial_rate = torch.tensor(rate, device=parameters[0].device) if on_gpu else rate
    return torch.optim.Adam(parameters, initial_rate, weight_decay=weight_decay, fused=True, capturable=on_gpu)


def build_rmsprop(networks: Iterable[nn.Module], rate: float, weight_decay: float) -> Optimizer:
    parameters = _get_parameters(networks)
    return torch.optim.RMSprop(
        parameters, rate, weight_decay=weight_decay, foreach=True, capturable=parameters[0].is_cuda
    )


def set_learning_rate(optimizer: Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate


def compute_rate_factor(step: int, step_count: int, warm_up: float, floor: float = 0.0) -> float:
    """Return the learning rate at `step` as a fraction of its peak.

    It rises linearly over the first `warm_up` fraction of `step_count`, then falls linearly, down to `floor`.
    """
    warm_up_steps = warm_up * step_count
    return (
        step / warm_up_steps if step < warm_up_steps else max(floor, (step_count - step) / (step_count - warm_up_steps))
    )


def apply_gradient_step(optimizer: Optimizer, loss: Tensor, max_grad_norm: float | None = None) -> None:
    optimizer.zero_grad()
    loss.backward()
    if max_grad_norm is not None:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_grad_norm)
    optimizer.step()


class TrainingContext:
    """The log function and the CUDA graphs that the training steps of one trial share."""

    def __init__(self, runtime: Runtime, generator: torch.Generator | None = None) -> None:
        self.log, self.graphs = runtime.log, GraphRecorder(runtime, generator)

    def close(self) -> None:
        self.graphs.close()


class TrainingStep:
    """Calling it takes one step on `loss`, which must meet the conditions of a `ReplayedFunction`."""

    def __init__(
        self,
        context: TrainingContext,
        optimizer: Optimizer,
        loss: Callable[[], Tensor],
        networks: list[nn.Module],
        max_grad_norm: float | None = None,
    ) -> None:
        self._trainer, self._optimizer, self._loss, self._networks = context, optimizer, loss, networks
        self._last_loss = last_loss = torch.zeros((), device=_get_parameters(networks)[0].device)

        # These do not refer to `self`, so that what `loss` holds is freed with the step, without a garbage collection.
        def take_step() -> None:
            value = loss()
            apply_gradient_step(optimizer, value, max_grad_norm)
            last_loss.copy_(value.detach())

        def get_state() -> list[Tensor]:
            moments = [value for state in optimizer.state.values() for value in state.values()]
            return [last_loss, *moments, *(value for network in networks for value in network.state_dict().values())]

        self._step = ReplayedFunction(context.graphs, take_step, get_state)

    def __call__(self) -> None:
        self._step()

    def repeat(self, step_count: int) -> Tensor:
        """Take `step_count` steps, and return a copy of the last loss."""
        for _ in range(step_count):
            self()
        return self._last_loss.clone()

    def run(self, name: str, rates: Sequence[float]) -> None:
        """Take one step at each rate in `rates`. Log the loss as `name` at even intervals and after the last step."""
        log_interval = max(MIN_LOG_INTERVAL, len(rates) // LOGS_PER_RUN)
        for step_number, rate in enumerate(rates, 1):
            set_learning_rate(self._optimizer, rate)
            self()
            if (len(rates) - step_number) % log_interval == 0:
                self._trainer.log(**{name: self._last_loss.clone()})
