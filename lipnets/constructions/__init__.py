"""The hand-built networks of Zhang et al. (2022), sections 3 and 4. See docs/how_it_works.md.

Boolean functions, the sorting network and a distance net as a SortNet are exact in float32, and so is the
tight standard network if d is a power of two. Order statistics and nearest neighbours add and remove an
offset of at most 4 times the range's largest value or width, which rounds the last bits.
"""

from lipnets.constructions.affine import sorting_network, threshold_dataset, tight_standard_net
from lipnets.constructions.distance import boolean_function, nearest_neighbour, order_statistic
from lipnets.constructions.embeddings import distance_net_as_sortnet, groupsort_as_sortnet
from lipnets.constructions.network import Network

__all__ = [
    "Network",
    "boolean_function",
    "distance_net_as_sortnet",
    "groupsort_as_sortnet",
    "nearest_neighbour",
    "order_statistic",
    "sorting_network",
    "threshold_dataset",
    "tight_standard_net",
]
