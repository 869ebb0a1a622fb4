"""Migration of the JSON records of earlier format versions."""

from typing import Any

from ..runtime.errors import NewerFormatError
from .layouts import FORMAT_VERSION, average, hologram
from .layouts.layout import Node


def migrate_record(record: Node) -> Node:
    """Return ``record`` in the current format version."""
    if record["version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"This file has format version {record['version']}, newer than {FORMAT_VERSION}: update napari-refpr."
        )
    if "content" not in record:
        return record
    content = record["content"]
    for migrate_node in (_migrate_from_version_1, _migrate_from_version_2)[record["version"] - 1 :]:
        content = migrate_node(content)
    return record | {"version": FORMAT_VERSION, "content": content}


def _migrate_from_version_2(node: Any) -> Any:
    if isinstance(node, list):
        return [_migrate_from_version_2(item) for item in node]
    if not isinstance(node, dict) or "type" not in node:
        return node
    migrated = {key: _migrate_from_version_2(child) for key, child in node.items()}
    return average.migrate_from_version_2(hologram.migrate_from_version_2(migrated))


def _migrate_from_version_1(node: Node) -> Any:
    if "array" in node or isinstance(node.get("value"), dict):
        return node
    if "value" in node:
        return node["value"]
    type_name = node["type"]
    if type_name in ("Detector", "Alignment", "ValueMap", "Grid"):
        return {"type": type_name, **node["fields"]}
    migrated = {"type": type_name} | {key: _migrate_from_version_1(child) for key, child in node["fields"].items()}

    # Version 1 stored some inputs of computations only in the provenance.
    provenance = migrated.get("provenance", {}).get("value", {})
    simulation = provenance.get("simulation", {})
    if type_name in ("Measurement", "Reconstruction"):
        migrated["ideal"] = bool(simulation)
    if type_name == "Measurement":
        del migrated["operators"]
        pitch_um = (simulation.get("geometry") or {}).get("pitch_um")
        migrated["optics"] = {"type": "FarField", "alignment": migrated.pop("alignment"), "pitch_um": pitch_um}
        if simulation.get("amplitude_noise") == "signal-dependent":
            migrated["noise"] = "signal-dependent"
    if type_name == "Reference" and "learned" in provenance:
        settings = provenance["learned"]["settings"]
        migrated["learned_for"] = {
            "type": "ValueMap",
            "specimen": settings["specimen"],
            "max_phase": settings["max_phase"],
        }
    if type_name == "Average":
        alignment_source = "detail" if migrated["significant"] else "nothing"
        migrated["aligned_by"] = "given poses" if provenance.get("given_poses") else alignment_source
    return migrated
