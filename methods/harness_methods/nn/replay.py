"""CUDA graphs. A GPU replays a function's kernels as one graph, since launching them costs more than they do."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from harness_methods.contract import Runtime


class GraphRecorder:
    """The CUDA graphs of one trial. They run one at a time on the trial's stream, so they share a memory pool.

    All are kept until `close`, because destroying one frees the cuBLAS workspace that the others use.
    """

    def __init__(self, runtime: Runtime, generator: torch.Generator | None) -> None:
        """`generator` is the device's random generator that the captured functions draw from."""
        self.is_enabled = runtime.may_capture and torch.device(runtime.device).type == "cuda"
        self._generator = generator
        self._note, self._graphs = runtime.note, list[torch.cuda.CUDAGraph]()

    def capture(self, function: Callable[[], None]) -> Callable[[], None]:
        """Record `function` without running it, and return a function that replays it."""
        index, pool = len(self._graphs), self._graphs[0].pool() if self._graphs else None
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        with warnings.catch_warnings(action="ignore"):  # torch 2.11 needs the call, which 2.15 deprecates.
            graph.register_generator_state(self._generator)
        graph.capture_begin(pool, "thread_local")
        try:
            function()
        finally:
            graph.capture_end()
        return lambda: self._graphs[index].replay()

    def get_generators(self) -> list[torch.Generator]:
        """Return the trial's generator and torch's default one, from which a variant's own modules draw."""
        if self._generator is None:
            return []
        return [self._generator, torch.cuda.default_generators[torch.cuda.current_device()]]

    def disable(self, error: Exception) -> None:
        """Run eagerly from now on, and add `error` to the trial's notes."""
        self.is_enabled = False
        reason = str(error).strip().partition("\n")[0]
        self._note(f"It trained without CUDA graphs, which is several times slower: {reason}")

    def close(self) -> None:
        if self._graphs:
            torch.cuda.current_stream().synchronize()
        self._graphs.clear()


class ReplayedFunction:
    """A function with static shapes, which reads and writes tensors at fixed addresses and reads none on the host.

    On a GPU its first call is eager, which creates lazy state such as an optimiser's, and its second is captured. That
    call runs both ways from the same state, and graphs are disabled if the two differ. `get_state` returns every tensor
    that `function` writes to.
    """

    def __init__(
        self, recorder: GraphRecorder, function: Callable[[], None], get_state: Callable[[], list[Tensor]]
    ) -> None:
        self._recorder, self._function, self._get_state = recorder, function, get_state
        self._call_count, self._replay = 0, function

    def __call__(self) -> None:
        self._call_count += 1
        if self._call_count == 2 and self._recorder.is_enabled:
            self._run_and_verify_capture()
        else:
            self._replay()

    def _run_and_verify_capture(self) -> None:
        before = self._take_snapshot()
        self._function()
        expected = self._take_snapshot()
        try:
            replay = self._recorder.capture(self._function)
            self._restore(*before)
            replay()
            torch.testing.assert_close(self._take_snapshot()[0], expected[0], rtol=1e-5, atol=1e-7, equal_nan=True)
        except (RuntimeError, AssertionError) as error:
            # The note comes before anything else can fail: a trial that has made one is retried in a new process.
            self._recorder.disable(error)
        else:
            self._replay = replay
        self._restore(*expected)

    def _take_snapshot(self) -> tuple[Tensor, list[Tensor]]:
        """Return the state as one vector, and the state of each random generator."""
        values = torch.cat([tensor.flatten().double() for tensor in self._get_state()])
        return values, [generator.get_state() for generator in self._recorder.get_generators()]

    def _restore(self, values: Tensor, random_states: list[Tensor]) -> None:
        state = self._get_state()
        for tensor, part in zip(state, values.split([tensor.numel() for tensor in state]), strict=True):
            tensor.copy_(part.view_as(tensor))
        for generator, random_state in zip(self._recorder.get_generators(), random_states, strict=True):
            generator.set_state(random_state)
