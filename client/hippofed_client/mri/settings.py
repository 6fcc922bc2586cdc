"""The `scans` section of a site file."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from hippofed_model.clinical.anatomy import HIPPOCAMPI, PARTS, REGIONS
from hippofed_model.settings import Settings


def _axis_codes(codes: str) -> str:
    if len(codes) != 3 or not all(set(codes.upper()) & set(ends) for ends in ("LR", "AP", "SI")):
        raise ValueError(f"'{codes}' must say where the three axes point: one of L or R, A or P, S or I each, as ASL.")
    return codes.upper()


class ScanSettings(Settings):
    """How a site's scans are read, and where their regions come from.

    Attributes:
        labels: The numbering of the visits' own label maps.
        regions: Each region's number, for label maps with a numbering of the site's own.
        analyze_orientation: Where the axes of an Analyze file point, which that format does not record.
        freesurfer: A subjects folder of FreeSurfer or FastSurfer.
        atlas: A CerebrA file, carried to each scan that has no label map.
        download_atlas: Whether to fetch CerebrA from TemplateFlow where `atlas` names no file.
    """

    space: Literal["native", "mni152", "crop"] = "native"
    labels: Literal["freesurfer", "dlmuse"] = "freesurfer"
    regions: dict[str, Annotated[PositiveInt, Field(lt=1 << 16)]] | None = None
    analyze_orientation: Annotated[str, AfterValidator(_axis_codes)] | None = None
    freesurfer: Path | None = None
    atlas: Path | None = None
    download_atlas: bool = False

    @model_validator(mode="after")
    def _regions_fit_the_space(self) -> Self:
        regions, known = self.regions or {}, PARTS if self.space == "crop" else REGIONS
        if unknown := sorted(regions.keys() - known.keys()):
            raise ValueError(f"'{unknown[0]}' is no region of `space: {self.space}`. Choose from {', '.join(known)}.")
        if len(set(regions.values())) < len(regions):
            raise ValueError("`regions` gives one number to two regions.")
        if self.space == "crop" and (self.atlas or self.download_atlas or self.freesurfer):
            raise ValueError("An atlas and FreeSurfer need whole heads. With `space: crop`, leave them blank.")
        if self.space != "crop" and regions and not regions.keys() >= set(HIPPOCAMPI):
            raise ValueError(f"`regions` needs {' and '.join(HIPPOCAMPI)}, by which a map is checked against its scan.")
        return self

    def relative_to(self, folder: Path) -> Self:
        """Return these settings with their relative paths taken from `folder`."""
        paths = {"freesurfer": self.freesurfer, "atlas": self.atlas}
        return self.model_copy(update={name: folder / path.expanduser() for name, path in paths.items() if path})
