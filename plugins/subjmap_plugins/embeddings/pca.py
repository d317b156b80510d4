"""Principal components as states: the baseline that ignores actions and neighbours."""

from subjmap.arrays import Array
from subjmap.components.embedded import Embedded
from subjmap.data.transitions import Transitions
from subjmap_plugins.embeddings.spectrum import choose_dimension_count, select_leading_columns

from ..features.pca import PrincipalComponents


class PcaEmbedding:
    """Project the features onto their directions of greatest variance."""

    def embed(self, features: Array, transitions: Transitions, dims: int | None) -> Embedded:
        coordinates = PrincipalComponents(components=None).fit(features).transform(features)
        spectrum = (coordinates**2).sum(axis=0)
        states = select_leading_columns(coordinates, dims or choose_dimension_count(spectrum))
        return Embedded(states=states, spectrum=spectrum)
