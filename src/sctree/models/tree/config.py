"""HDTree's settings."""

from dataclasses import dataclass

from sctree._arguments import check_integer, choice, integer, number
from sctree._input.options import InputOptions
from sctree.models.tree.topology import MAX_DEPTH

MAX_CLUSTERS = 10_000
MAX_CODES = 1000
MAX_BALANCED_DEPTH = 11


@dataclass(frozen=True)
class HDTreeConfig(InputOptions):
    """The options of ``tl.hdtree``; the manual explains each."""

    n_latent: int = integer(50, high=4096)
    n_hidden: int = integer(128, high=4096)
    n_layers: int = integer(1, high=4096)
    whiten: bool = choice(True, False)
    n_neighbors: int = integer(15, high=4096)
    augmentation: str = choice("neighbor", "mix")
    contrast: str = choice("soft", "plain")
    distance: str = choice("euclidean", "hyperbolic")
    degrees_of_freedom: float = number(1.0, strict=True)
    codebook: str = choice("merged", "staged", "balanced")
    depth: int = integer(MAX_DEPTH, high=MAX_DEPTH)
    n_codes: int = integer(128, low=2, high=MAX_CODES)
    quantization: str = choice("hierarchical", "leaves")
    quantization_weight: float = number(0.003)
    n_steps: int | None = integer(None)
    batch_size: int = integer(128, low=2, high=16_384)
    learning_rate: float = number(0.01, strict=True)
    anneal: bool = choice(True, False)
    max_cells: int = integer(20_000, low=100)
    codebook_share: float = number(0.0, high=0.9)
    refit: bool = choice(True, False)
    anchor_weight: float = number(10.0)
    variable_genes: int = integer(500, low=2)  # in whose components a node's cells are grouped
    cells_per_group: int = integer(15, low=2)
    min_agreement: float = number(3.0)  # in standard errors of a gene that is independent of those groups
    agreement_power: float = number(0.25, high=1)  # the exponent that makes it a gene's weight
    variance_floor: float = number(0.05, strict=True)  # of a typical expressed gene's variance; added to each gene's
    min_node_genes: int = integer(300, low=2)
    max_node_genes: int = integer(2000, low=2)
    min_components: int = integer(20, high=4096)  # of a refit
    max_components: int = integer(30, high=4096)
    whitening_floor: float = number(0.05, strict=True)  # of the mean variance; less is taken for rounding errors
    community_resolution: float = number(8.0, strict=True)  # of modularity; high, so that few hold two types
    border_resolution: float = number(1.5, strict=True)  # of modularity, when cells move between the merged ones
    border_rounds: int = integer(4, low=0, high=100)  # in which the root's cells join their likeliest neighbour
    min_elongation: float = number(3.0, low=1)  # of a cluster's two largest variances, to be modelled as a line
    resolution: float = number(1.0, strict=True)  # a factor of the limit on contact
    first_resolution: float = number(2.5, strict=True)  # a further factor, until the cells have moved
    contact_if_large: float = number(1.9)  # the limit's share of links, per dissimilarity and share of cells
    contact_if_unlike: float = number(3.4)  # likewise, per squared dissimilarity and root of that share
    background_contact: float = number(0.02, strict=True)  # the share of links that even separate types have
    min_cells: int = integer(10, low=6)
    min_genes: int = integer(3, low=0, high=20)
    min_refit_size: float = number(3.0, low=2)  # times `min_cells`; a smaller cluster is not refitted
    n_candidates: int = integer(20, low=2, high=1000)  # the genes that are tested
    tested_cells: int = integer(200, low=10)  # a side, so that many cells make no slight difference significant
    min_t: float = number(3.0)  # Student's t of each of those genes, which 1 in 700 reaches by chance
    min_separation: float = number(3.55)  # in pooled standard deviations; the halves of a normal cloud reach 2.65
    replicate_sd: float = number(1.645)  # standard deviations between batches that it loses; 95% of them show the rest
    replicate_floor: float = number(0.8, high=1)  # the share of the weakest batch's separation that always counts
    max_dip_ratio: float = number(0.85, high=1, strict=True)  # of the density in a gap to that of its flanks
    max_tail: float = number(15.0)  # in standard deviations of the larger group; cells further out are not its tail
    gap_contact: float = number(0.2)  # a share of links; groups with more have no gap, which spares their test
    gap_separation: float = number(5.0)  # in pooled standard deviations; two normal clouds then overlap by 1%
    marker_effect: float = number(1.75)  # likewise, in one gene; that gene then has an AUC of 0.89
    min_leaf_share: float = number(0.1, high=0.5)  # of its cells, in each half of a cluster's small leaves
    leaf_size_power: float = number(0.25)  # of a leaf's cells, times its halves' separation, in the order of splits
    labels_per_refit: int = integer(8, low=2)  # one node's components show this many differences, but not hundreds

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.codebook == "balanced":
            check_integer("depth", self.depth, 1, MAX_BALANCED_DEPTH)


PRESETS = {
    "default": HDTreeConfig(),
    "paper": HDTreeConfig(
        n_latent=64,
        n_hidden=256,
        n_layers=2,
        degrees_of_freedom=0.3,
        codebook="staged",
        depth=10,
        quantization_weight=0.25,
        batch_size=512,
        learning_rate=5e-3,
        codebook_share=0.25,
        refit=False,
        anchor_weight=0.0,
        max_cells=60_000,
        community_resolution=4.0,
        resolution=0.8,
        background_contact=0.002,
    ),
}
