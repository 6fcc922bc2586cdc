"""The regions that evidence can point to."""

REGIONS: dict[str, str] = {
    f"{side}_{structure}": f"{side.capitalize()} {adjective}"
    for structure, adjective in {
        "hippocampus": "hippocampal",
        "amygdala": "amygdala",
        "entorhinal": "entorhinal",
        "parahippocampal": "parahippocampal",
        "ventricle": "ventricular",
    }.items()
    for side in ("left", "right")
}
"""Each region of a whole head, and how a report names it."""

PARTS = {"anterior_hippocampus": 232, "posterior_hippocampus": 231}
"""The regions of a crop around one hippocampus, with FreeSurfer's numbers for its head and body."""

OUTLINED = {**REGIONS, "anterior_hippocampus": "Anterior hippocampal", "posterior_hippocampus": "Posterior hippocampal"}
"""A region's place here, from 1, is its number in a `regions` view."""

MEDIAL_TEMPORAL = tuple(region for region in REGIONS if not region.endswith("ventricle"))
MEDIAL_TEMPORAL_BOX = (slice(36, 92), slice(42, 84), slice(29, 69))
"""The template's voxels in which those regions are sought: CerebrA's extent of them, with a margin."""

HIPPOCAMPI = ("left_hippocampus", "right_hippocampus")


def region_number(region: str) -> int:
    return list(OUTLINED).index(region) + 1


def structure_of(region: str) -> str:
    """Return a region's name without its side."""
    return region.removeprefix("left_").removeprefix("right_")


def mirror_of(region: str) -> str:
    side, _, structure = region.partition("_")
    return {"left": f"right_{structure}", "right": f"left_{structure}"}.get(side, region)


_LEFT_AND_RIGHT = {
    "hippocampus": ((17,), (53,)),
    "amygdala": ((18,), (54,)),
    "entorhinal": ((1006,), (2006,)),
    "parahippocampal": ((1016,), (2016,)),
    "ventricle": ((4, 5), (43, 44)),
    "temporal_cortex": ((1009, 1015, 1030), (2009, 2015, 2030)),
}
FREESURFER_NUMBERS: dict[str, tuple[int, ...]] = {
    f"{side}_{structure}": numbers
    for structure, sides in _LEFT_AND_RIGHT.items()
    for side, numbers in zip(("left", "right"), sides, strict=True)
}
"""The labels of each region that is measured. Temporal cortex (the inferior, middle and superior gyri) lies outside the
window in which the model outlines anatomy, so it is not in `REGIONS`."""
