"""Where each tool's fields are, given its key."""

from collections.abc import Iterator

Field = tuple[str, str]  # an attribute of AnnData and a key in it, such as ("obs", "hdtree")


class Keys:
    """Several fields, each an attribute."""

    def __iter__(self) -> Iterator[Field]:
        return iter(vars(self).values())


class TreeKeys(Keys):
    """The fields of ``tl.hdtree``. A further cut has its own `cluster` and `confidence`."""

    def __init__(self, key: str) -> None:
        self.latent = ("obsm", f"X_{key}")
        self.path = ("obsm", f"{key}_path")
        self.cluster = ("obs", key)
        self.confidence = ("obs", f"{key}_confidence")
        self.turns = ("obsm", f"{key}_turns")  # only if the tree has refits
        self.routes = ("obsm", f"{key}_route")  # only if it was restructured after its fit


class LineageKeys(Keys):
    """The fields of ``tl.lineage``."""

    def __init__(self, key: str) -> None:
        self.pseudotime = ("obs", f"{key}_pseudotime")
        self.branch = ("obs", f"{key}_branch")
        self.entropy = ("obs", f"{key}_entropy")
        self.fates = ("obsm", f"{key}_fates")


class MapKeys(Keys):
    """The fields of ``tl.poincare``."""

    def __init__(self, key: str) -> None:
        self.points = ("obsm", f"X_{key}")
        self.distance = ("obs", f"{key}_distance")


class NeighborKeys(Keys):
    """The fields of ``tl.poincare_neighbors``, named as ``sc.pp.neighbors`` would under ``{key}_neighbors``."""

    def __init__(self, key: str) -> None:
        self.distances = ("obsp", f"{key}_neighbors_distances")
        self.connectivities = ("obsp", f"{key}_neighbors_connectivities")
        self.summary = ("uns", f"{key}_neighbors")


class AnnotationKeys(Keys):
    """The fields of ``tl.annotate``."""

    def __init__(self, key: str) -> None:
        self.label = ("obs", key)
        self.confidence = ("obs", f"{key}_confidence")
        self.novelty = ("obs", f"{key}_novelty")
        self.posterior = ("obsm", f"{key}_posterior")


class ComparisonKeys(Keys):
    """The fields of ``tl.compare``."""

    def __init__(self, key: str) -> None:
        self.change = ("obs", key)
        self.log2fc = ("obs", f"{key}_log2fc")
        self.condition = ("obs", f"{key}_condition")
        self.colors = ("uns", f"{key}_colors")


def tree_input(key: str) -> Field:
    """The field in which ``tl.hdtree`` keeps an input that it computed from the genes, if the name is free."""
    return "obsm", f"{key}_input"


def novel_type_column(key: str) -> Field:
    """The field of ``tl.novel_types``."""
    return "obs", f"{key}_novel_type"


def scvi_latent(key: str) -> Field:
    """The field of ``pp.scvi``."""
    return "obsm", f"X_{key}"
