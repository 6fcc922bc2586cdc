"""One case as an offline page, on which choosing a sentence shows its measurements and its anatomy.

A recipe adds to the page with `<recipe>.html`, which gets `case`, `planes(heat)` and the macro `figures(pictures)`.
"""

import base64
import io
from functools import partial
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image
from scipy import ndimage

from hippofed_model.case import Case
from hippofed_model.files import write_atomically
from hippofed_model.sums import Array

OUTLINE_RGB = (255, 170, 0)
HEAT_RGB = np.array([(200, 0, 0), (255, 110, 0), (255, 255, 120)])
ZOOM = 3
AXES = {"Sagittal": ("back", "front"), "Coronal": ("L", "R"), "Axial": ("L", "R")}
"""The plane that cuts each axis, and what lies at its picture's left and right."""


def write_case(case: Case, path: Path) -> None:
    write_atomically(path, render_case(case))


def render_case(case: Case) -> str:
    """Return the page. It shows only the skull-stripped brain, so never a face."""
    outlined = [tuple(region for region in sentence.regions if region in case.centres) for sentence in case.sentences]
    views = list(dict.fromkeys(outlined)) if case.image is not None and not case.maps else []
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    return pages.get_template("case.html").render(
        case=case,
        fields=list(case.measurements),
        view_of=[views.index(regions) for regions in outlined] if views else [],
        views=[(regions, _outline_planes(case, regions)) for regions in views],
        axes=AXES,
        planes=partial(_heat_planes, case),
    )


def _outline_planes(case: Case, regions: tuple[str, ...]) -> list[str]:
    """Cut through the first region, or through the middle of the brain."""
    assert case.image is not None
    mask = np.any([np.zeros(case.image.shape, dtype=bool), *(case.masks[region] for region in regions)], axis=0)
    voxels = np.argwhere(case.masks[regions[0]] if regions else case.image != 0)
    # A curved structure's centre can lie outside it.
    centre = voxels[np.linalg.norm(voxels - voxels.mean(0), axis=1).argmin()]
    pictures = []
    for axis, index in enumerate(centre):
        pixels, inside = _grey(case.image.take(index, axis)), _zoom(mask.take(index, axis))
        pixels[inside] = 0.75 * pixels[inside] + 0.25 * np.array(OUTLINE_RGB)
        pixels[inside & ~ndimage.binary_erosion(inside, iterations=2)] = OUTLINE_RGB
        pictures.append(_png(pixels))
    return pictures


def _heat_planes(case: Case, heat: Array) -> list[str]:
    """Cut through the hottest neighbourhood of a map. Without a scan there is nothing to draw on."""
    if case.image is None:
        return []
    smooth = ndimage.uniform_filter(heat.astype(np.float32), 5)
    centre = np.unravel_index(smooth.argmax(), heat.shape) if heat.any() else np.array(heat.shape) // 2
    pictures = []
    for axis, index in enumerate(centre):
        level = _zoom(heat.take(index, axis)).clip(0, 1)
        colour = np.stack([np.interp(level, (0, 0.5, 1), channel) for channel in HEAT_RGB.T], axis=-1)
        opacity = 0.8 * level[..., None]
        pictures.append(_png((1 - opacity) * _grey(case.image.take(index, axis)) + opacity * colour))
    return pictures


def _grey(z_scores: Array) -> Array:
    grey = np.rot90(np.clip((z_scores + 3) / 5, 0, 1) * (z_scores != 0) * 255).astype(np.uint8)
    size = (ZOOM * grey.shape[1], ZOOM * grey.shape[0])
    return np.array(Image.fromarray(grey).resize(size, Image.Resampling.BICUBIC).convert("RGB"))


def _zoom(plane: Array) -> Array:
    return np.rot90(plane).repeat(ZOOM, 0).repeat(ZOOM, 1)


def _png(pixels: Array) -> str:
    png = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()
