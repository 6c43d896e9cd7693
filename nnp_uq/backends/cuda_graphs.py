"""CUDA graphs: a small system's step is many tiny kernels, and launching them is its cost."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Function = Callable[[list[Tensor]], Sequence[Tensor]]

# A graph is for one set of sizes, and keeps its memory. MD meets a handful of sizes, over and over.
_CALLS_BEFORE_CAPTURE = 5
_MOST_GRAPHS = 16


def capture(function: Function, inputs: list[Tensor]) -> tuple[Callable[[], None], list[Tensor]]:
    """What repeats the call on whatever `inputs` then hold, and where it leaves its results."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(inputs[0].device), torch.cuda.graph(graph):
        outputs = list(function(list(inputs)))
    return graph.replay, outputs


class GraphedFunction:
    """A graph is used only once it has given a plain call's results, on inputs new to it."""

    def __init__(self, function: Function) -> None:
        self._function, self._is_trusted = function, True
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[tuple[torch.Size, ...], Function] = {}

    def __call__(self, inputs: list[Tensor]) -> Sequence[Tensor]:
        if not self._is_trusted:
            return self._function(inputs)
        sizes = tuple(each.shape for each in inputs)
        self._calls[sizes] += 1
        if self._calls[sizes] > _CALLS_BEFORE_CAPTURE + 1 and sizes in self._graphs:
            return self._graphs[sizes](inputs)
        outputs = self._function(list(inputs))
        try:
            if sizes in self._graphs:
                replayed = self._graphs[sizes](inputs)
                torch.testing.assert_close(replayed, list(outputs), rtol=1e-3, atol=1e-5)
            elif self._calls[sizes] == _CALLS_BEFORE_CAPTURE and len(self._graphs) < _MOST_GRAPHS:
                self._graphs[sizes] = self._record(inputs)
        except (RuntimeError, AssertionError) as error:
            log.warning("Going on without CUDA graphs: %s", error)
            self._is_trusted, self._graphs = False, {}
        return outputs

    def _record(self, examples: list[Tensor]) -> Function:
        held = [each.clone() for each in examples]
        replay, outputs = capture(self._function, held)

        def call(inputs: list[Tensor]) -> list[Tensor]:
            torch._foreach_copy_(held, inputs)
            replay()
            return [each.clone() for each in outputs]

        return call
