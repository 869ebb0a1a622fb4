"""The saved keys of averages and poses."""

from ...results.average import Average
from ...schema.poses import Poses
from ...schema.tile_sources import TileSources
from .layout import Layout, Node

LAYOUTS = {
    "Average": Layout(
        Average,
        "image symmetrized variance unaligned poses half_poses frc significant symmetry angular_power iterations "
        "aligned_by likelier_symmetry labels repeats radii ellipticities rejects others grid provenance sources",
        {
            "likelier_symmetry": "detected_symmetry",
            "repeats": "duplicates",
            "rejects": "outlier_mean",
            "others": "other_classes",
        },
    ),
    "Poses": Layout(Poses, "angles shifts mirrored kept scores sizes"),
    "TileSources": Layout(TileSources, "names frames positions_px centers_um groups"),
}

IMAGE_KEYS = ("image", "symmetrized", "variance", "unaligned")


def migrate_from_version_2(node: Node) -> Node:
    """Return a node of any type in format version 3. Its children are already migrated.

    A key that a node lacks takes the default of its attribute.
    """
    return node
