"""Learn the state as a function of the observation, such that the actions act simply on it."""

import numpy as np

from subjmap import Embedded, IncompatibleError, NoMapError, StateSpace, Transitions
from subjmap.arrays import Array
from subjmap.serialization.schema import saved_as
from subjmap_plugins.embeddings.encoder.continuous import (
    MAX_FIT_ROWS,
    MIN_TRANSITION_COUNT,
    embed_continuous,
    fit_encoder,
)
from subjmap_plugins.embeddings.encoder.discrete import (
    MAX_OUTLIER_FRACTION,
    Graph,
    Layout,
    lay_out_graph,
)
from subjmap_plugins.embeddings.encoder.encoders import build_table_encoder
from subjmap_plugins.embeddings.encoder.symbols import SymbolChain, detect_symbol_chain
from subjmap_plugins.embeddings.encoder.timeline import Timeline

REFUSED_OUTLIER_FRACTION = 0.3
MIN_LAYOUT_SYMBOLS = 10  # Fewer symbols are more likely to be shared by several states.
MIN_PERIODIC_SYMBOLS, MAX_PERIODIC_SYMBOLS = 4, 2000


@saved_as("are-encoder")
class EncoderEmbedding:
    """For worlds with momentum, contact, joints, delay or random transitions. It has no settings.

    It finds the number of coordinates, which of them are angles, the momentum and the delay.
    """

    def embed(self, features: Array, transitions: Transitions, dims: int | None) -> Embedded:
        if len(transitions) < MIN_TRANSITION_COUNT:
            raise NoMapError(
                f"the recording has {len(transitions)} transitions; "
                f"an encoder requires at least {MIN_TRANSITION_COUNT}"
            )
        features = np.asarray(features, dtype=np.float64)
        if np.array_equal(features[transitions.source], features[transitions.target]):
            raise NoMapError("no action changes the observation")
        chain = detect_symbol_chain(features, transitions)
        embedded = None if chain is None else _embed_discrete(features, transitions, chain)
        if embedded is None:
            embedded = embed_continuous(features, Timeline.from_transitions(transitions))
        if dims not in (None, embedded.states.shape[1]):
            raise IncompatibleError(
                f"dims is {dims}, but are-encoder found states of {embedded.states.shape[1]} "
                "columns; omit dims"
            )
        return embedded


def has_symbol_layout(features: Array, transitions: Transitions) -> bool:
    """Return whether the observations are state numbers, whose graph the actions lay out."""
    if features.shape[1] > 1 or len(transitions) < MIN_TRANSITION_COUNT:
        return False
    chain = detect_symbol_chain(features, transitions)
    if chain is None or chain.symbols.max() + 1 < MIN_LAYOUT_SYMBOLS:
        return False
    layout = lay_out_graph(Graph.from_chain(chain))
    return layout is not None and layout.outlier_fraction <= MAX_OUTLIER_FRACTION


def _embed_discrete(
    features: Array, transitions: Transitions, chain: SymbolChain
) -> Embedded | None:
    graph = Graph.from_chain(chain)
    layout = lay_out_graph(graph)
    if layout is None or layout.outlier_fraction > MAX_OUTLIER_FRACTION:
        layout = _lay_out_periodic(graph, transitions, chain) or layout
    if layout is None:
        return None
    if layout.outlier_fraction > REFUSED_OUTLIER_FRACTION:
        raise NoMapError(
            f"{layout.outlier_fraction:.0%} of the transitions between distinct observations are "
            "not a fixed displacement of their action; record more steps, or check whether an "
            "action's effect depends on the state, as it does with a heading"
        )
    states, radii = layout.configurations[chain.symbols], layout.angle_radii
    return Embedded(
        states,
        state_space=StateSpace(states.shape[1] - 2 * len(radii), radii, is_discrete=True),
        encoder=build_table_encoder(features, chain.symbols, layout.configurations, radii),
        details={"momentum": 0.0, "delay_steps": chain.delay_steps},
    )


def _lay_out_periodic(graph: Graph, transitions: Transitions, chain: SymbolChain) -> Layout | None:
    """A move around a ring is no gradient, so look for angles as in a continuous world."""
    if not MIN_PERIODIC_SYMBOLS <= graph.incidence.shape[1] <= MAX_PERIODIC_SYMBOLS:
        return None
    table = graph.compute_diffusion_coordinates()
    timeline = Timeline.from_transitions(transitions)
    rows = timeline.sample_rows(MAX_FIT_ROWS)
    try:
        encoder = fit_encoder(table[chain.symbols[rows]], timeline.select_rows(rows)).encoder
    except NoMapError:
        return None
    if not encoder.angle_radii:
        return None
    return Layout(encoder.encode(table), encoder.angle_radii, 0.0)
