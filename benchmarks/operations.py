"""The floating-point operations of the native kernels, term by term as docs/kernels.md has them.

A multiply-add is two, and a function such as exp is one. Padding counts for nothing, and neither
does what is done twice (an edge's geometry and spline values) or the neighbour list.
"""

from nnp_uq.backends.native.weights import gaunt_terms


def per_edge(channels, degree, incoming):
    size, carried, functions = (degree + 1) ** 2, (incoming + 1) ** 2 - 1, degree + 1 + 2 * incoming
    splines = 2 * 7 * functions  # values and slopes
    forward = 2 * size + degree + 1 + 4 * carried + 2 * incoming
    backward = 2 * size + 2 * (size - 1) + 5 * (degree + 1) + 8 * carried + 5 * incoming
    return channels * (splines + forward + backward)


def per_atom(shape, degree, outgoing, is_first, is_last):
    channels, hidden, size = shape.channels, shape.hidden, (degree + 1) ** 2
    weights = 3 * size * channels**2 + (2 * degree + 3) * channels * hidden
    weights += 2 * ((outgoing + 1) ** 2 - 1) * channels**2
    weights += 0 if is_first else hidden**2
    weights += hidden**2 if is_last else hidden * (1 + outgoing) * channels
    products = 3 * 3 * len(gaunt_terms(degree).factors) * channels
    return 4 * weights + products + 17 * size * channels


def count(shape, neighbours):
    """Per atom."""
    passed = [
        min(shape.message_degree, *shape.degrees[i : i + 2]) for i in range(len(shape.degrees) - 1)
    ]
    features = (shape.degrees[0] + 2) * shape.channels + shape.hidden
    total = features * (features + 3)  # the leverage, by a triangular matrix
    layers = zip(shape.degrees, [0, *passed], [*passed, 0], strict=True)
    for index, (degree, incoming, outgoing) in enumerate(layers):
        total += neighbours * per_edge(shape.channels, degree, incoming)
        total += per_atom(shape, degree, outgoing, index == 0, index == len(passed))
    return total
