"""Scans inside a site: its cache, and where its regions and volumes come from."""

import os
import shutil
from dataclasses import replace

import pytest
import torch

from hippofed_client.mri import cache, digests
from hippofed_client.mri.atlas import scan_volumes
from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.settings import ScanSettings
from hippofed_client.records import Records
from hippofed_client.snapshot import load_snapshot, save_snapshot, take_snapshot
from hippofed_model.clinical.anatomy import REGIONS
from hippofed_model.errors import HippofedError
from hippofed_model.plans import load_plan
from hippofed_model.presets import PRESETS
from hippofed_model.visit import Visit
from tests.helpers import public

CPU, TINY = torch.device("cpu"), PRESETS["tiny"]
HEAD, LABELS = "ixi_2mm/t1/IXI052-HH-1343_T1.nii.gz", "ixi_2mm/seg/IXI052-HH-1343_T1_DLMUSE.nii.gz"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    cache.ScanCache(folder, ScanSettings(), CPU).prepared(public(HEAD))
    with pytest.raises(ScanError):
        cache.ScanCache(folder, ScanSettings(), CPU).prepared(public("heads/NOT_A_HEAD_philips_phantom.nii.gz"))
    return folder


@pytest.fixture
def open_cache(filled, tmp_path, monkeypatch):
    """A cache that has met the head and the phantom, and can prepare nothing more."""
    monkeypatch.setattr(cache, "prepare_raw", None)
    shutil.copytree(filled, tmp_path / "cache")
    return lambda **settings: cache.ScanCache(tmp_path / "cache", ScanSettings(**settings), CPU)


def test_a_label_map_gives_regions_and_volumes(open_cache):
    cached = open_cache(labels="dlmuse").get(public(HEAD), public(LABELS), TINY)
    assert len(cached.scan.annotated) == 10 and 2500 < cached.volumes["left_hippocampus"] < 5000
    assert 60_000 < cached.volumes["temporal_cortex"] < 140_000
    wrong_scheme = open_cache().get(public(HEAD), public(LABELS), TINY)
    assert "scans.labels" in wrong_scheme.label_problem and not wrong_scheme.scan.annotated
    of_another = open_cache().get(public(HEAD), public("heads/aomic_sub-0001_aparc+aseg.mgz"), TINY)
    assert "does not line up" in of_another.label_problem and not of_another.volumes


def test_the_cache_goes_by_content_and_remembers_failures(open_cache, tmp_path, monkeypatch):
    scan, scans = shutil.copy2(public(HEAD), tmp_path / "scan.nii.gz"), open_cache()
    scan.chmod(0o600)
    first, times = scans.get(scan, None, TINY), scan.stat()
    with monkeypatch.context() as patch:
        patch.setattr(digests, "_content", None)
        assert open_cache().find(scan, None, TINY) == first
    scan.write_bytes(public("heads/NOT_A_HEAD_philips_phantom.nii.gz").read_bytes())
    os.utime(scan, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(ScanError, match=r"scan\.nii\.gz is not a whole head"):
        scans.get(scan, None, TINY)

    scan.unlink()
    scans.forget(scan)
    assert not list((scans.folder / "scans").iterdir())


def test_a_damaged_entry_is_made_again(open_cache):
    scan = open_cache().get(public(HEAD), None, TINY).scan
    window = scan.view("window").clone()
    scan.path.write_bytes(scan.path.read_bytes()[:1000])
    assert open_cache().get(public(HEAD), None, TINY).scan.view("window").equal(window)


def test_the_atlas_supervises_and_measures_but_mixes_with_no_other_source(open_cache, tmp_path):
    scans, plan = open_cache(atlas=public("mni_cerebra/cerebra_dseg.nii.gz")), load_plan(None)
    visits = [Visit("a", scan=str(public(HEAD))), Visit("b", values={"ventricles": 30000.0}, scan="absent.nii")]
    snapshot = take_snapshot(Records(visits), plan, scans, "site")
    example, volumes = snapshot.examples[0], scan_volumes(scans.prepared(public(HEAD)), scans.atlas, CPU)
    assert example.scan.annotated == tuple(REGIONS) and example.scan.view("regions").unique().tolist() == [*range(11)]
    assert "ventricles" not in example.visit.values
    assert {**example.visit.values, "ventricles": volumes["ventricles"]} == pytest.approx(volumes, rel=0.01)
    assert [(item.what, item.subject) for item in snapshot.left_out] == [("scan", "b")]
    save_snapshot(snapshot, tmp_path / "records.json", scans.folder)
    assert load_snapshot(tmp_path / "records.json", scans.folder) == snapshot

    with pytest.raises(HippofedError, match="atlas cannot be used"):
        take_snapshot(Records(visits), plan, replace(scans, settings=ScanSettings(atlas=tmp_path / "no.nii")), "site")
