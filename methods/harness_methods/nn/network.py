"""The base class of the graph networks: device set-up, greedy expansion, and saving and loading of weights."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from torch import Tensor, nn

from harness_datasets.support.errors import InputError
from harness_datasets.task import Task
from harness_methods.contract import Expansion, Runtime
from harness_methods.nn.config import NetworkConfig
from harness_methods.nn.decoder import Decoder, TaskTensors, evaluate, expand_greedily
from harness_methods.nn.device import use_device
from harness_methods.nn.graph import EdgeList
from harness_methods.nn.weights import write_weights


class GraphNetwork[Config: NetworkConfig](ABC):
    """An encoder and a decoder for one task. A subclass serves as `Method.expand`: iterating an instance trains it."""

    tensors: TaskTensors
    encoder: nn.Module
    decoder: Decoder

    def __init__(self, task: Task, config: Config, runtime: Runtime) -> None:
        self.task, self.config, self.runtime = task, config, runtime

    def build_edges(self) -> EdgeList:
        return EdgeList.from_graph(self.task.graph)

    @abstractmethod
    def build_networks(self) -> None:
        """Assign `encoder`, `decoder` and any network that only training uses."""

    @abstractmethod
    def train(self) -> Iterator[None]:
        """Train the networks, and yield whenever their expansion is to be reported."""

    def compute_embeddings(self) -> Tensor:
        """Return the (entities, width) output of the encoder in evaluation mode, without gradients."""
        return evaluate(self.encoder, self.tensors.graph).entities

    def __iter__(self) -> Iterator[Expansion]:
        """Yield the greedy expansion at each yield of `train`, and then save the weights that gave the last one."""
        with self._set_up():
            for _ in self.train():
                yield self._expand_greedily()
            weights = self._get_saved_networks().state_dict()
            write_weights(self.runtime.output_directory, weights, type(self).__name__, self.task, self.config)

    def expand_with_weights(self, weights: Mapping[str, Tensor]) -> Expansion:
        """Load `weights`, as a trial saved them, and return the greedy expansion without training."""
        with self._set_up():
            try:
                self._get_saved_networks().load_state_dict(weights)
            except RuntimeError as error:
                raise InputError(f"The weights do not fit the networks of {type(self).__name__}. {error}") from error
            return self._expand_greedily()

    @contextmanager
    def _set_up(self) -> Iterator[None]:
        with use_device(self.runtime):
            self.tensors = TaskTensors.build(self.task, self.build_edges(), self.config.min_match, self.runtime)
            with closing(self.tensors.context):
                self.build_networks()
                yield

    def _get_saved_networks(self) -> nn.Module:
        return nn.ModuleDict({"encoder": self.encoder, "decoder": self.decoder})

    def _expand_greedily(self) -> Expansion:
        return expand_greedily(self.decoder, self.compute_embeddings(), self.tensors)
