"""The harmonics and their products, held to e3nn's."""

import itertools
import math

import pytest
import torch
from e3nn import o3
from torch.testing import assert_close

from nnp_uq.data.graph import build_graph
from nnp_uq.data.pairs import find_pairs
from nnp_uq.model.layers import Edges, Initialiser, Layer, ManyBody
from nnp_uq.model.sphere import GauntProduct, Harmonics, multiplicities
from tests.systems import cluster

DOUBLE = torch.float64
pytestmark = pytest.mark.parametrize("degree", [1, 2, 3])


def normal(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=DOUBLE)


def harmonics(degree, vectors):
    return o3.spherical_harmonics(degree, vectors, normalize=True, normalization="component")


def product(left, right, degree):
    """By Wigner's symbols, with no grid."""
    sizes, pole = multiplicities(degree), torch.tensor([0, 1, 0], dtype=DOUBLE)
    parts = [torch.zeros_like(block) for block in left.split(sizes)]
    for a, b, c in itertools.product(range(degree + 1), repeat=3):
        if (a + b + c) % 2 or not abs(a - b) <= c <= a + b:
            continue
        symbol = o3.wigner_3j(a, b, c, dtype=DOUBLE)
        # The Gaunt tensor is this symbol times its own value on the harmonics of any one direction.
        size = torch.einsum("ijk,i,j,k", symbol, *(harmonics(n, pole) for n in (a, b, c)))
        factors = left.split(sizes)[a], right.split(sizes)[b]
        parts[c] += size * torch.einsum("ijk,inc,jnc->knc", symbol, *factors)
    return torch.cat(parts) / (degree + 1)


def test_the_harmonics_are_e3nn_s(degree):
    directions = torch.cat([torch.eye(3), -torch.eye(3), normal(50, 3)])
    directions /= directions.norm(dim=1, keepdim=True)
    for each, block in enumerate(Harmonics(degree, DOUBLE)(directions)):
        assert_close(block, harmonics(each, directions), atol=1e-12, rtol=0)


def test_the_product_on_a_grid_is_that_of_wigner_s_symbols(degree):
    left, right = normal(2, (degree + 1) ** 2, 5, 3)
    expected = product(left, right, degree)
    assert_close(GauntProduct(degree, DOUBLE)(left, right), expected, atol=1e-11, rtol=0)


def test_the_many_body_terms_are_the_same_with_e3nn_s_product(degree, monkeypatch):
    terms = ManyBody(3, degree, degree, Initialiser(0, DOUBLE))
    blocks = list(normal((degree + 1) ** 2, 5, 3).split(multiplicities(degree)))
    ours = terms(blocks)
    monkeypatch.setattr(terms.product, "forward", lambda *factors: product(*factors, degree))
    assert_close(ours, terms(blocks), atol=1e-11, rtol=0)


@pytest.mark.parametrize("parity", [1, -1])
def test_a_layer_s_tensors_turn_as_e3nn_s_irreducible_representations(degree, parity):
    sizes = {"channels": 3, "hidden": 4, "radial": 2}
    degrees = {"incoming": degree, "degree": degree, "outgoing": degree}
    layer = Layer(**sizes, **degrees, first=True, last=False, draw=Initialiser(0, DOUBLE))
    graph = build_graph([find_pairs(cluster(), 4.0)])
    atoms, slots = graph.vectors.shape[:2]
    rotation = torch.linalg.matrix_exp(normal(3, 3) - normal(3, 3).T) * parity
    samples, orders = normal(40, 3), range(1, degree + 1)
    # e3nn's own Wigner matrices have single precision, so these are taken from its harmonics.
    wigner = [
        torch.linalg.lstsq(harmonics(n, samples), harmonics(n, samples @ rotation.T)).solution.T
        for n in orders
    ]

    def turned(tensors):
        return [matrix @ tensor for matrix, tensor in zip(wigner, tensors, strict=True)]

    def outputs(vectors, tensors):
        directions = torch.nn.functional.normalize(vectors, dim=-1)
        radial = normal(atoms, slots, 2) / math.sqrt(slots)
        edges = Edges(graph, radial, Harmonics(degree, DOUBLE)(directions))
        return layer(edges, None, normal(atoms, 3), tensors)

    vectors, tensors = graph.vectors.double(), [normal(atoms, 2 * n + 1, 3) for n in orders]
    *invariants, sent = outputs(vectors, tensors)
    expected = (*invariants, turned(sent))
    assert_close(outputs(vectors @ rotation.T, turned(tensors)), expected, atol=1e-10, rtol=0)
