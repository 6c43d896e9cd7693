"""What can be known of the CUDA path without a GPU. With one, test_physics.py runs on it too."""

import pytest
import torch

from nnp_uq.backends import cuda_graphs
from nnp_uq.backends.inference import inference
from nnp_uq.model.architecture import Architecture
from nnp_uq.training.step import training


@pytest.mark.parametrize("recipe", [inference, training])
def test_no_step_reads_a_value_back(recipe):
    """A meta tensor has no values, and mixes with no other device's."""
    function, inputs, _ = recipe(Architecture(), torch.float32, torch.device("meta"))
    assert all(output.is_meta for output in function(inputs))


def doubled(inputs):
    return [2 * inputs[0]]


def stand_in(replays, is_stale=False):
    def capture(function, inputs):
        outputs = function(inputs)

        def again():
            replays.append(len(inputs[0]))
            if not is_stale:
                outputs[0].copy_(function(inputs)[0])

        return again, outputs

    return capture


@pytest.mark.parametrize("is_stale", [False, True])
def test_graphs_are_kept_by_size_and_a_wrong_one_is_never_used(monkeypatch, caplog, is_stale):
    replays = []
    monkeypatch.setattr(cuda_graphs, "capture", stand_in(replays, is_stale))
    replayer = cuda_graphs.GraphedFunction(doubled)
    inputs = [torch.full((2 + step % 2,), float(step)) for step in range(30)]
    outputs = [replayer([each])[0] for each in inputs]
    torch.testing.assert_close(outputs, [2 * each for each in inputs])
    assert replays == ([2] if is_stale else [2, 3] * 10)
    assert ("without CUDA graphs" in caplog.text) == is_stale
