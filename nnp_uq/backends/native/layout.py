"""What the kernels read and write.

N atoms are padded to whole quads, and C channels and H hidden units to whole lanes, with zeros.
G is C / 16, and M the number of components up to a degree. Tables of elements have Z rows.
A name that ends in `_bar` is the energy's gradient with respect to that name, and one that ends
in `_t` is a transpose.
"""

from typing import NamedTuple

from numpy import ndarray

QUAD = 4
Span = tuple[int, int]  # of whole quads of atoms


class Wanted(NamedTuple):
    """What a pass computes beside the learned energies."""

    forces: bool  # and the fixed parts of the energy
    evidence: bool
    weights_bar: bool


class Links(NamedTuple):
    """Each atom's neighbours within the cutoff, in the slots from starts[i] to starts[i + 1]."""

    starts: ndarray  # (N + 1,)
    neighbours: ndarray  # (slots,)
    reverses: ndarray  # (slots,) the slot of the same pair, as the neighbour has it
    vectors: ndarray  # (4, slots + 16) to the neighbour, and in row BOND the two atoms' radii
    vectors_bar: ndarray  # (slots, 4), of which the last column is spare
    numbers: ndarray  # (N,) atomic; 0 for the padding


BOND = 3


class Bonds(NamedTuple):
    """The ordered pairs of elements that have occurred, P of them. Each has a row of splines."""

    rows: ndarray  # (Z, Z) by receiver and sender; -1 where there is none
    known: ndarray  # (1,) P
    elements: ndarray  # (Z², 2) of each row
    reach: ndarray  # (Z², 2) the least and the most squared length in the latest structure
    filled: ndarray  # (Z², 2) the span of knots that has been computed, in quads


class Splines(NamedTuple):
    """Cubic B-splines of all layers' radial functions, from one knot below zero."""

    spacing: float  # of the knots, in Å
    bonds: Bonds
    table: ndarray  # (at least P, knots, columns)
    table_bar: ndarray
    basis: ndarray  # (knots + 4, radial basis), from three knots below zero
    envelope: ndarray  # (knots + 4,) with the messages' scale


class RadialNet(NamedTuple):
    """`model.network.Radial`, with R hidden units, and each layer's maps from those."""

    expand: ndarray  # (radial basis, R)
    centre: ndarray  # (Z, R)
    neighbour: ndarray
    mix: ndarray  # (R, R)
    mix_t: ndarray
    maps: ndarray  # (R, columns)
    maps_t: ndarray


class Edges(NamedTuple):
    """A layer's work on edges. Its splines are G × `functions` × 16 columns, from `column` on."""

    degree: int
    incoming: int  # the highest degree of the features that it receives
    column: int
    functions: int


# A spline's functions: `outward` at its degree l, and the others at these rows plus 2l.
ALONG_BOND, DIRECT = 2, 3


class Dense(NamedTuple):
    """A layer's work on atoms. A matrix that the layer lacks is empty."""

    degree: int
    outgoing: int
    values: int  # M times the channels, without padding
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


class Ends(NamedTuple):
    """The weights before the first layer and after the last."""

    embedding: ndarray  # (Z, C)
    charge_embedding: ndarray
    refine: ndarray  # (H, H)
    refine_t: ndarray
    readout: ndarray  # (H,)


class Evidence(NamedTuple):
    """`model.estimators.CountedEvidence`, for E elements and F features."""

    groups: ndarray  # (Z,)
    centres: ndarray  # (E, F)
    whitening: ndarray  # (E, F, F), upper triangular
    floors: ndarray  # (E,)
    level: float
    head: ndarray  # (4, 16) the weights of its two cues, and of its two outputs
    biases: ndarray  # (Z, 16)
    shifts: ndarray  # (Z, 2)


class Core(NamedTuple):
    cutoff: float
    wall: float
    constants: ndarray  # (Z, 3) in float64


RADIUS, SCREENING_RATE, BINDING = range(3)


class Tape(NamedTuple):
    """What a layer's backward pass needs of its forward pass. The last three are for learning."""

    blocks: ndarray  # (N, M, 5C) density, pairs, and the left, right and third factors
    norms: ndarray  # (N,) what the summed messages were multiplied by
    gains: ndarray  # (N, H) the activation's slope
    gates: ndarray  # (N, (1 + outgoing) C) after the sigmoid, from column C on
    invariants: ndarray
    earlier: ndarray  # (N, H) the state before this layer
    update: ndarray


class Shared(NamedTuple):
    """The arrays that belong to no one layer."""

    seeds: ndarray  # (N,) what is differentiated is Σ seed × readout; in eV for an energy
    excess: ndarray  # (N,) what multiplies the charge's embedding
    state: ndarray  # (N, H), and after the readout its gradient
    scalars_bar: ndarray  # (N, C)
    features: ndarray  # (N, F)
    leverages: ndarray  # (N,)
    table: ndarray  # (N, 16) in float64: the result


class Stage(NamedTuple):
    """A layer, with its arrays for one structure."""

    edges: Edges
    dense: Dense
    dense_bar: Dense
    tape: Tape  # empty in the last layer, which goes backward at once
    sent: ndarray  # (N, G, components, 16) the features that its messages carry
    sums_bar: ndarray  # (N, G, M, 16) of the summed messages; empty in the first layer
    shared: Shared
    splines: Splines
    net: RadialNet
    net_bar: RadialNet
    ends: Ends
    ends_bar: Ends
    evidence: Evidence
    core: Core


# The rows of a tile of 16 edges, after the unit vector's three. KNOT is the first of the four that
# bear on the length. BASIS has their weights in a value, and then in a slope. TURNS has each
# harmonic's gradient with respect to the edge's vector.
KNOT, BASIS, HARMONICS, TURNS, TILE_ROWS = 3, 4, 12, 28, 76


class Scratch(NamedTuple):
    """For one quad."""

    tile: ndarray  # (TILE_ROWS, 16)
    invariants: ndarray  # (4, (2 degree + 3) C), and later their gradient
    blocks_bar: ndarray  # (4, M, 5C)
    update: ndarray  # (4, H), and later its gradient
    gates_bar: ndarray  # (4, (1 + outgoing) C)
    tensors: ndarray  # (4, M, C) before their gates, or their gradient
    edge_sums: ndarray  # (4, G, 16, 16) of messages, or of their gradients
    spare: ndarray  # (4, F + 16)
