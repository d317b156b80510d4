"""The built-in components, registered as any outside plugin's are."""

from collections.abc import Callable

from subjmap import hookimpl
from subjmap_plugins.action_models.dynamics import Dynamics
from subjmap_plugins.action_models.procrustes import Procrustes
from subjmap_plugins.action_models.rigid import RigidMotions
from subjmap_plugins.action_models.transition_table import TransitionTable
from subjmap_plugins.defaults import subjmap_default
from subjmap_plugins.densities.encoded import EncodedDensity
from subjmap_plugins.densities.image_distance import ImageDistance
from subjmap_plugins.densities.interpolated import InterpolatedDensity
from subjmap_plugins.densities.matern import MaternField
from subjmap_plugins.densities.rbf import GaussianBases
from subjmap_plugins.densities.scan_field import ScanField
from subjmap_plugins.densities.symbol_table import SymbolTable
from subjmap_plugins.embeddings.are import ActionRespectingEmbedding
from subjmap_plugins.embeddings.are_encoder import EncoderEmbedding
from subjmap_plugins.embeddings.are_graph import GraphEmbedding
from subjmap_plugins.embeddings.are_loop import LoopEmbedding
from subjmap_plugins.embeddings.are_symbolic import SymbolicEmbedding
from subjmap_plugins.embeddings.pca import PcaEmbedding
from subjmap_plugins.embeddings.sde import SemidefiniteEmbedding
from subjmap_plugins.features.controlled import ControlledFeatures
from subjmap_plugins.features.pca import PrincipalComponents
from subjmap_plugins.features.raw import RawFeatures
from subjmap_plugins.planners.astar import AStar
from subjmap_plugins.planners.feedback import FeedbackPlanner
from subjmap_plugins.planners.iddfs import IterativeDeepening
from subjmap_plugins.planners.max_probability import MaxProbabilityPlanner

__all__ = ["subjmap_default"]

Factories = dict[str, Callable[..., object]]


@hookimpl
def subjmap_features() -> Factories:
    return {"pca": PrincipalComponents, "raw": RawFeatures, "controlled": ControlledFeatures}


@hookimpl
def subjmap_embeddings() -> Factories:
    return {
        "pca": PcaEmbedding,
        "sde": SemidefiniteEmbedding,
        "are": ActionRespectingEmbedding,
        "are-graph": GraphEmbedding,
        "are-symbolic": SymbolicEmbedding,
        "are-loop": LoopEmbedding,
        "are-encoder": EncoderEmbedding,
    }


@hookimpl
def subjmap_action_models() -> Factories:
    return {
        "procrustes": Procrustes,
        "rigid": RigidMotions,
        "dynamics": Dynamics,
        "transition-table": TransitionTable,
    }


@hookimpl
def subjmap_densities() -> Factories:
    return {
        "image-distance": ImageDistance,
        "interpolated": InterpolatedDensity,
        "symbol-table": SymbolTable,
        "rbf": GaussianBases,
        "matern": MaternField,
        "scan-field": ScanField,
        "encoded": EncodedDensity,
    }


@hookimpl
def subjmap_planners() -> Factories:
    return {
        "iddfs": IterativeDeepening,
        "astar": AStar,
        "feedback": FeedbackPlanner,
        "max-probability": MaxProbabilityPlanner,
    }
