"""The loss, and its gradient as one function of tensors that can be compiled."""

import torch
from torch import Tensor

from nnp_uq.backends.examples import GRAPH_AXES, example_graph
from nnp_uq.backends.programs import Traceable
from nnp_uq.data.graph import Graph
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.network import Response
from nnp_uq.model.potential import Potential
from nnp_uq.training.batches import Targets
from nnp_uq.uncertainty.nig import NIG

# Lengths are rounded off below 1 meV/Å, so that the loss has a gradient everywhere.
SMOOTHING = 1e-6
# A likelihood has no unit. This force error puts it on the scale of the other terms.
_LIKELIHOOD_WEIGHT = 0.02


def _length(squared: Tensor) -> Tensor:
    return (squared + SMOOTHING).sqrt()


def loss(response: Response, law: NIG | None, targets: Targets, weights: Tensor) -> Tensor:
    """Mean length of the errors. `weights` holds those of energy and stress, and the NIG's λ."""

    def per_frame(values: Tensor, like: Tensor) -> Tensor:
        return torch.zeros_like(like).index_add(0, targets.frame, values)

    has_energy, has_forces, has_stress = targets.present.unbind(1)
    residuals = response.forces - targets.forces
    if law is None:
        forces = _length(residuals.square().sum(-1))
    else:
        forces = _LIKELIHOOD_WEIGHT * law.loss(residuals, weights[2])
    energy = per_frame(response.energies, targets.energies) - targets.energies
    virial = per_frame(response.virials, targets.virials) - targets.virials
    energies = _length(energy.square() / targets.sizes)
    virials = _length(virial.square().sum((1, 2)) / targets.sizes.square())
    return (forces * has_forces[targets.frame]).mean() + (
        weights[0] * has_energy * energies + weights[1] * has_stress * virials
    ).mean()


class Gradient:
    """[weights, constants, graph, targets, loss weights] to [(loss, norm), gradients / norm]."""

    def __init__(self, potential: Potential) -> None:
        self.potential = potential
        self.weights = {name: each.detach() for name, each in potential.named_parameters()}
        self.constants = {
            name: each
            for name, each in potential.state_dict().items()
            if name not in self.weights and name.startswith("network.")
        }

    def inputs(self, graph: Graph, targets: Targets, loss_weights: Tensor) -> list[Tensor]:
        return [*self.weights.values(), *self.constants.values(), *graph, *targets, loss_weights]

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        rest = iter(inputs)
        weights = {name: next(rest).detach().requires_grad_() for name in self.weights}
        constants = {name: next(rest) for name in self.constants}
        graph = Graph(*(next(rest) for _ in Graph._fields))
        targets = Targets(*(next(rest) for _ in Targets._fields))
        with torch.enable_grad():
            response, law = torch.func.functional_call(
                self.potential, weights | constants, (graph,), {"for_loss": True}
            )
            value = loss(response, law, targets, next(rest))
            gradients = torch.autograd.grad(value, list(weights.values()))
        # At unit norm, one collision in a batch cannot throw the weights far.
        norm = (torch.stack([each.square().sum() for each in gradients]).sum() + 1e-20).sqrt()
        return [torch.stack([value.detach(), norm]), *(each / norm for each in gradients)]


def training(shape: Architecture, dtype: torch.dtype, device: torch.device) -> Traceable:
    """The recipe of the compiled training step."""
    gradient = Gradient(Potential(shape, dtype=dtype).to(device))
    graph = example_graph(dtype, device)
    atoms, frames = len(graph.numbers), 5

    def ones(*size: int) -> Tensor:
        return torch.ones(size, dtype=dtype, device=device)

    targets = Targets(
        torch.arange(atoms, device=device) % frames,
        ones(frames),
        ones(frames),
        ones(atoms, 3),
        ones(frames, 3, 3),
        ones(frames, 3),
    )
    fixed: list[tuple[int, ...]] = [()] * (len(gradient.weights) + len(gradient.constants))
    dynamic = [*fixed, *GRAPH_AXES, *[(0,)] * len(targets), ()]
    return Traceable(gradient, gradient.inputs(graph, targets, ones(3)), dynamic)
