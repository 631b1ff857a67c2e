"""The format versions of a saved `inject` file, and the migration of their headers."""

from typing import Any

from bnf.errors import ModelError

FORMAT_VERSION = 3
"""Version 3 added `Layout.is_linear`, whose default gives the behaviour of version 2."""


def _infer_layout(image_shape: list[int], feature_shape: list[int]) -> dict[str, Any]:
    """In version 1, features with three axes were a map, and the inverse worked at twice its resolution."""
    if len(feature_shape) != 3:
        return {"kind": "vector", "grid": [], "pooling": 1}
    grid = feature_shape[1:]
    return {"kind": "map", "grid": grid, "pooling": max(1, image_shape[1] // (2 * grid[0]))}


def _migrate_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored only shapes, which determine the modality and the layout."""
    are_images = all(len(shapes["x"]) == 3 for shapes in header["shapes"].values())
    levels = {}
    for layer, shapes in header["shapes"].items():
        levels[layer] = {"x": shapes["x"], "tap": {"shape": shapes["features"]}}
        if are_images:
            levels[layer]["layout"] = _infer_layout(shapes["x"], shapes["features"])
    modality = "pixels" if are_images else "vectors"
    return header | {"modality": modality, "layers": list(levels), "settings": {"levels": levels}}


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return `header`, of any version up to `FORMAT_VERSION`, with the keys that `Injected.to_weights` writes."""
    if "shapes" in header:
        return _migrate_version_1(header)
    if "modality" not in header:
        raise ModelError("These weights were not saved by inject().")
    if header["version"] > FORMAT_VERSION:
        raise ModelError("These weights were saved by a newer Back-N-Forth. Upgrade to use them.")
    return header
