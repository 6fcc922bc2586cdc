"""One case as an offline page, on which choosing a sentence shows its measurements and its anatomy."""

import base64
import io

import jinja2
import numpy as np
from PIL import Image
from scipy import ndimage

from hippofed_model.case import Case
from hippofed_model.sums import Array

OUTLINE_RGB = (255, 170, 0)
ZOOM = 3
PLANES = {"Sagittal": (0, "back", "front"), "Coronal": (1, "L", "R"), "Axial": (2, "L", "R")}
"""The axis that each plane cuts, and what lies at the picture's left and right."""


def render_case(case: Case) -> str:
    """Return the page. It shows only the skull-stripped brain, so never a face."""
    outlined = [tuple(region for region in sentence.regions if region in case.centres) for sentence in case.sentences]
    views = list(dict.fromkeys(outlined)) if case.image is not None else []
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    return pages.get_template("case.html").render(
        case=case,
        fields=list(case.measurements),
        view_of=[views.index(regions) for regions in outlined] if views else [],
        views=[(regions, _planes(case, regions)) for regions in views],
        planes=PLANES,
    )


def _planes(case: Case, regions: tuple[str, ...]) -> list[str]:
    """Cut through the first region, or through the middle of the brain."""
    assert case.image is not None
    mask = np.any([np.zeros(case.image.shape, dtype=bool), *(case.masks[region] for region in regions)], axis=0)
    voxels = np.argwhere(case.masks[regions[0]] if regions else case.image != 0)
    # A curved structure's centre can lie outside it.
    centre = voxels[np.linalg.norm(voxels - voxels.mean(0), axis=1).argmin()]
    return [
        _picture(case.image.take(centre[axis], axis), mask.take(centre[axis], axis)) for axis, *_ in PLANES.values()
    ]


def _picture(z_scores: Array, mask: Array) -> str:
    grey = np.rot90(np.clip((z_scores + 3) / 5, 0, 1) * (z_scores != 0) * 255).astype(np.uint8)
    size = (ZOOM * grey.shape[1], ZOOM * grey.shape[0])
    pixels = np.array(Image.fromarray(grey).resize(size, Image.Resampling.BICUBIC).convert("RGB"))
    inside = np.rot90(mask).repeat(ZOOM, 0).repeat(ZOOM, 1)
    pixels[inside] = 0.75 * pixels[inside] + 0.25 * np.array(OUTLINE_RGB)
    pixels[inside & ~ndimage.binary_erosion(inside, iterations=2)] = OUTLINE_RGB
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()
