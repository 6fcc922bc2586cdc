"""Prepared scans, kept by content and settings so that none is prepared twice.

All that is made from one scan lies in one folder, named by its digest. Every file appears whole or not at all, and
any job would write the same, so jobs share a cache without locks.
"""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from hippofed_client.mri import freesurfer
from hippofed_client.mri.atlas import find_atlas, regions_from_atlas
from hippofed_client.mri.crops import prepare_crop, regions_of_crop
from hippofed_client.mri.digests import Digests, key_of
from hippofed_client.mri.errors import QualityError, ScanError
from hippofed_client.mri.labels import Regions, regions_from_map
from hippofed_client.mri.prepare import Prepared, prepare_aligned, prepare_raw
from hippofed_client.mri.quality import Quality
from hippofed_client.mri.settings import ScanSettings
from hippofed_client.mri.sources import Files
from hippofed_client.mri.stripping import precision_on
from hippofed_client.mri.views import StoredScan, views_of
from hippofed_model import space
from hippofed_model.clinical.anatomy import OUTLINED
from hippofed_model.errors import HippofedError
from hippofed_model.files import FORMAT, write_atomically
from hippofed_model.presets import Preset

METHOD = 2
"""Raise this when preparation changes its results, so that older ones are not reused."""
MAX_JOBS = 8

Source = Literal["", "label map", "atlas"]
DigestOf = Callable[[Path, Files], str | None]


@dataclass(frozen=True)
class Anatomy:
    """A scan's regions and where they came from. `label_problem` says why its label map, if any, is not used."""

    regions: Regions | None
    volumes: dict[str, float]
    source: Source
    label_problem: str


@dataclass(frozen=True)
class CachedScan:
    scan: StoredScan
    volumes: dict[str, float]
    source: Source
    label_problem: str


@dataclass(frozen=True)
class ScanCache:
    """Methods that prepare a scan raise ScanError if it cannot be used."""

    folder: Path
    settings: ScanSettings
    device: torch.device

    @cached_property
    def atlas(self) -> Path | None:
        return find_atlas(self.settings)

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.folder / "digests")

    @property
    def jobs(self) -> int:
        """Scans to prepare at once. Stripping in float32 takes twice the memory, so each then gets two threads."""
        light = self.settings.space != "native" or precision_on(self.device) != torch.float32
        return max(1, min(MAX_JOBS, torch.get_num_threads() // (1 if light else 2)))

    def check_settings(self) -> None:
        """Raise, once and before any scan is touched, what would otherwise go wrong with each."""
        if self.settings.freesurfer and not self.settings.freesurfer.is_dir():
            raise HippofedError(f"{self.settings.freesurfer} is not a folder. Name FreeSurfer's folder of subjects.")
        _ = self._atlas_digest

    def prepared(self, scan: Path, files: Files = ()) -> Prepared:
        orientation = self.settings.analyze_orientation
        if self.settings.space == "mni152":
            return prepare_aligned(scan, orientation, files)  # quicker to redo than to store
        if self.settings.space == "crop":
            return prepare_crop(scan, orientation, files)
        path = self._path(self.digests.of(scan, files), "prepared")
        facts = _facts(path)
        if facts is None:
            try:
                fresh = prepare_raw(scan, self.device, orientation, files)
            except QualityError as error:
                _store(path, {}, problem=error.problem)
                raise
            brain = {
                "values": fresh.image[fresh.mask].half(),
                "mask": torch.from_numpy(np.packbits(fresh.mask.numpy())),
            }
            facts = _store(path, brain, to_template=fresh.to_template.tolist(), quality=asdict(fresh.quality))
        if "problem" in facts:
            raise QualityError(scan, facts["problem"])
        brain = safetensors.torch.load_file(path)
        mask = torch.from_numpy(np.unpackbits(brain["mask"].numpy())).view((space.SIZE,) * 3).bool()
        image = torch.zeros(mask.shape).masked_scatter_(mask, brain["values"].float())
        return Prepared(image, mask, np.array(facts["to_template"]), Quality(**facts["quality"]))

    def anatomy(self, scan: Path, prepared: Prepared, label_map: Path | None = None, files: Files = ()) -> Anatomy:
        """Take regions from the visit's label map or FreeSurfer's and, failing that, from the atlas if there is one."""
        own, problem = label_map or freesurfer.find_label_map(scan, self.settings.freesurfer), ""
        orientation = self.settings.analyze_orientation
        try:
            if own and self.settings.space == "crop":
                numbers = self.settings.regions or {}
                return Anatomy(regions_of_crop(own, numbers, prepared, orientation), {}, "label map", "")
            if own:
                if not label_map:
                    freesurfer.require_same_scan(own, prepared)
                scheme = (self.settings.regions or self.settings.labels) if label_map else "freesurfer"
                regions = regions_from_map(own, scheme, prepared, orientation)
                return Anatomy(regions, {**regions.volumes, **freesurfer.head_size(own)}, "label map", "")
        except ScanError as error:
            problem = str(error)
        if not self.atlas:
            return Anatomy(None, {}, "", problem)
        path = self._path(self.digests.of(scan, files), "atlas", self._atlas_digest)
        facts = _facts(path)
        if facts is None:
            fresh = regions_from_atlas(prepared, self.atlas, self.device)
            places = fresh.labels.flatten().nonzero()[:, 0]
            facts = _store(path, {"places": places.int(), "labels": fresh.labels.take(places)}, sizes=fresh.sizes)
        stored = safetensors.torch.load_file(path)
        labels = stored["labels"].new_zeros(prepared.mask.shape).put_(stored["places"].long(), stored["labels"])
        regions = Regions(labels, facts["sizes"])
        return Anatomy(regions, regions.volumes, "atlas", problem)

    def find(self, scan: Path, label_map: Path | None, preset: Preset, files: Files = ()) -> CachedScan | None:
        """Return a scan's views if they are ready and its files unchanged, without reading those files."""
        return _cached_scan(self._views_path(scan, label_map, preset, files, self.digests.remembered))

    def get(self, scan: Path, label_map: Path | None, preset: Preset, files: Files = ()) -> CachedScan:
        """Return a scan's views, preparing them if need be."""
        path = self._views_path(scan, label_map, preset, files, self.digests.of)
        if path and not _facts(path):
            prepared = self.prepared(scan, files)
            anatomy = self.anatomy(scan, prepared, label_map, files)
            views = views_of(prepared.image, preset)
            if anatomy.regions:
                views["regions"] = anatomy.regions.numbered(preset.window)
            outlined = [region for region in OUTLINED if anatomy.regions and region in anatomy.regions.sizes]
            facts = {"volumes": anatomy.volumes, "source": anatomy.source, "label_problem": anatomy.label_problem}
            _store(path, views, regions=outlined, **facts)
        cached = _cached_scan(path)
        assert cached
        return cached

    def keys(self, scan: Path) -> tuple[str, str]:
        """Return what changes when a scan's prepared image would, and what changes when its regions alone would."""
        image = self._path(self.digests.of(scan), "prepared").relative_to(self.folder)
        return key_of(image.parts), key_of(self._anatomy_key(scan, None, self.digests.of))

    def forget(self, scan: Path, files: Files = ()) -> None:
        """Delete all that was made from a scan, under any settings, even if its files have changed or are gone."""
        with suppress(ScanError):
            self.digests.of(scan, files)
        for digest in self.digests.history(scan):
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder / "scans" / digest)
        self.digests.forget(scan)

    @cached_property
    def _atlas_digest(self) -> str | None:
        return self.digests.of(self.atlas) if self.atlas else None

    def _path(self, digest: str, kind: str, *parts: object) -> Path:
        key = key_of(METHOD, self.settings.space, self.settings.analyze_orientation, *parts)
        return self.folder / f"scans/{digest}/{kind}-{key}.safetensors"

    def _views_path(
        self, scan: Path, label_map: Path | None, preset: Preset, files: Files, digest_of: DigestOf
    ) -> Path | None:
        digest, labels = digest_of(scan, files), self._anatomy_key(scan, label_map, digest_of)
        geometry = (preset.overview, preset.window_start, preset.window_shape)
        return self._path(digest, "views", labels, geometry) if digest and labels else None

    def _anatomy_key(self, scan: Path, label_map: Path | None, digest_of: DigestOf) -> str | None:
        own = label_map or freesurfer.find_label_map(scan, self.settings.freesurfer)
        try:
            labels = digest_of(own, ()) if own else "none"
        except ScanError:  # `anatomy` reports it
            labels = str(own)
        return labels and key_of(
            labels, label_map and (self.settings.regions or self.settings.labels), self._atlas_digest
        )


def _cached_scan(path: Path | None) -> CachedScan | None:
    if path and (facts := _facts(path)):
        scan = StoredScan(path, tuple(facts["regions"]))
        return CachedScan(scan, facts["volumes"], facts["source"], facts["label_problem"])
    return None


def _store(path: Path, tensors: dict[str, Tensor], **facts: object) -> dict[str, Any]:
    write_atomically(path, safetensors.torch.save(tensors, {"facts": json.dumps({"format": FORMAT, **facts})}))
    return facts


def _facts(path: Path) -> dict[str, Any] | None:
    """Return what was stored with an entry. One that is damaged counts as absent, and so is made again."""
    try:
        with safe_open(path, "numpy") as file:
            return dict(json.loads(file.metadata()["facts"]))
    except (FileNotFoundError, SafetensorError):
        return None
