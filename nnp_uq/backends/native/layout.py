"""What the kernels read and write.

N atoms are padded to whole quads, and C channels and H hidden units to whole lanes, with zeros.
G is C / 16, and M the number of components up to a degree.
A name that ends in `_bar` is the energy's gradient with respect to that name, and one that ends
in `_t` is a transpose.
"""

from typing import NamedTuple

from numpy import ndarray

QUAD = 4
Span = tuple[int, int]  # of whole quads of atoms


class Sparse(NamedTuple):
    """out[m] = Σ factors × a[left] × b[right], over the terms from starts[m] to starts[m + 1]."""

    starts: ndarray
    left: ndarray
    right: ndarray
    factors: ndarray


class Links(NamedTuple):
    """Each atom's neighbours within the cutoff, in the slots from starts[i] to starts[i + 1]."""

    starts: ndarray  # (N + 1,)
    neighbours: ndarray  # (slots,)
    vectors: ndarray  # (slots, 3) to the neighbour
    vectors_bar: ndarray
    kinds: ndarray  # (N,) each atom's row in the tables of elements
    tiles: int  # of 16 edges, that hold any atom's


class Radial(NamedTuple):
    """A layer's work on edges."""

    degree: int
    incoming: int  # the highest degree of the features that it receives
    spacing: float  # of the knots, in Å
    splines: ndarray  # (receiver's kind, sender's kind, G, knots, functions, 16)
    ladder: Sparse  # harmonics from a direction and those one degree lower


# A spline's functions: `outward` at its degree l, and the others at these rows plus 2l.
ALONG_BOND, DIRECT = 2, 3


class Dense(NamedTuple):
    """A layer's work on atoms. A matrix that the layer lacks is empty."""

    degree: int
    outgoing: int
    values: int  # M times the channels, without padding
    gaunt: Sparse
    factors: ndarray  # (degree + 1, C, 3C)
    factors_t: ndarray
    outputs: ndarray  # (outgoing, 2C, C)
    outputs_t: ndarray
    mix: ndarray  # (invariants, H)
    mix_t: ndarray
    recall: ndarray  # (H, H)
    recall_t: ndarray
    send: ndarray  # (H, (1 + outgoing) C)
    send_t: ndarray


class Readout(NamedTuple):
    refine: ndarray  # (H, H)
    refine_t: ndarray
    weights: ndarray  # (H,) in eV
    centres: ndarray  # (kinds, F) of the features
    whitening: ndarray  # (kinds, F, F), upper triangular
    floors: ndarray  # (kinds,)


class Elements(NamedTuple):
    """Of the repulsive core and the misfit head, in float64."""

    cutoff: float
    level: float
    constants: ndarray  # (kinds, 4) charge, radius, screening, binding energy
    hidden: ndarray
    biases: ndarray
    output: ndarray
    shifts: ndarray


CHARGE, RADIUS, SCREENING_RATE, BINDING = range(4)


class Tape(NamedTuple):
    """What a layer's backward pass needs of its forward pass."""

    blocks: ndarray  # (N, M, 5C) density, pairs, and the left, right and third factors
    norms: ndarray  # (N,) what the summed messages were multiplied by
    gains: ndarray  # (N, H) the activation's slope
    gates: ndarray  # (N, (1 + outgoing) C) after the sigmoid, from column C on


class Shared(NamedTuple):
    """The arrays that belong to no one layer."""

    state: ndarray  # (N, H), and after the readout its gradient
    scalars_bar: ndarray  # (N, C)
    features: ndarray  # (N, F)
    leverages: ndarray  # (N,)
    table: ndarray  # (N, 16) in float64: the result


class Stage(NamedTuple):
    """A layer, with its arrays for one structure."""

    radial: Radial
    dense: Dense
    tape: Tape  # empty in the last layer, which goes backward at once
    sent: ndarray  # (N, G, components, 16) the features that its messages carry
    sums_bar: ndarray  # (N, G, M, 16) of the summed messages
    shared: Shared
    readout: Readout
    elements: Elements


class Bonds(NamedTuple):
    """One atom's edges, in tiles of 16, so that their geometry is vectorised too."""

    geometry: ndarray  # (tiles, 6, 16) with the rows below
    basis: ndarray  # (tiles, 8, 16) four knots' weights in a value, and in a slope
    harmonics: ndarray  # (tiles, 16, 16)
    harmonics_bar: ndarray


# Rows 0 to 2 are the unit vector. KNOT is the first of the four that bear on the length.
LENGTH, LENGTH_BAR, KNOT = 3, 4, 5


class Scratch(NamedTuple):
    """For one quad."""

    invariants: ndarray  # (4, (2 degree + 3) C), and later their gradient
    blocks_bar: ndarray  # (4, M, 5C)
    update: ndarray  # (4, H), and later its gradient
    gates_bar: ndarray  # (4, (1 + outgoing) C)
    tensors: ndarray  # (4, M, C) before their gates, or their gradient
    edge_sums: ndarray  # (4, G, 16, 16) of messages, or of the gradients of what was sent
    spare: ndarray  # (4, F + 16)
