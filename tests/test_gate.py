"""What leaves a site."""

import json
import shutil
from datetime import date

import pydicom
import pytest

import hippofed
from hippofed_client import training
from hippofed_client.gate import Gate
from hippofed_client.splits import split_of
from hippofed_model.export import export_model
from tests.helpers import HEADER, brief_plan, invented_rows, public, write_site


@pytest.fixture
def sent(monkeypatch):
    """Every byte that any site sends."""
    replies, release = [], Gate.release

    def recording(*arguments):
        header, payload = release(*arguments)
        replies.append(header.encode() + payload.tobytes())
        return header, payload

    monkeypatch.setattr(Gate, "release", recording)
    return replies


def site_with(folder, tested, **settings):
    """A site with just this many test people."""
    rows = invented_rows(400, prefix=folder.name)
    test = [row for row in rows if split_of(row[0], 0) == "test"]
    return write_site(folder, test[:tested] + [row for row in rows if row not in test][:30], **settings)


def test_no_id_date_or_path_leaves_and_every_reply_is_audited(tmp_path, sent):
    site = write_site(tmp_path / "canary-folder", invented_rows(60, prefix="CANARY-"), name="a")
    hippofed.simulate(brief_plan(), sites=[site], out=tmp_path / "run")
    stored = [path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    for planted in (b"CANARY", b"2019-03-27", b"canary-folder"):
        assert not any(planted in content for content in sent + stored)
    audit = [json.loads(line) for line in (site.parent / "work/a.audit.jsonl").read_text().splitlines()]
    assert len(audit) == len(sent)
    assert {entry["task"]["kind"] for entry in audit} >= {"statistics", "train", "test", "release"}


def test_nothing_of_a_dicom_export_reaches_a_message_the_server_or_an_export(tmp_path, sent):
    """The series' own tags name Canary^Planted and CANARY-7391."""
    pacs = tmp_path / "canary-pacs/Canary Planted"
    pacs.mkdir(parents=True)
    series = pydicom.dcmread(shutil.copy(public("dicom/siemens_xa30_T1w_enhanced.dcm"), pacs / "CANARY-7391.dcm"))
    (pacs / "CANARY-broken.dcm").write_bytes(b"CANARY")
    day = date.fromisoformat(series.StudyDate).isoformat()
    rows = [[*row, f"Canary {number}"] for number, row in enumerate(invented_rows(40, prefix="CANARY-"))]
    rows[0][:2] = series.PatientID, day
    site = write_site(tmp_path / "canary-site", rows, [*HEADER, "Name"], name="a", scan_folder=pacs.parent)
    seed = next(seed for seed in range(99) if split_of(series.PatientID, seed) == "train")
    hippofed.simulate(brief_plan(1, 1, 0, seed=seed), sites=[site], out=tmp_path / "server/run")
    export_model(tmp_path / "server/run", tmp_path / "server/export")

    assert json.loads((tmp_path / "server/export/model.json").read_text())["statistics"]["scans"]
    stored = [bytes(p.relative_to(tmp_path)) + p.read_bytes() for p in (tmp_path / "server").rglob("*") if p.is_file()]
    for planted in ("CANARY", "Canary", "canary-", day, series.StudyDate, series.SeriesInstanceUID, str(tmp_path)):
        assert not any(planted.encode() in content for content in sent + stored), planted


def test_an_error_leaves_as_a_code_and_its_text_stays(tmp_path, sent, monkeypatch):
    def crash(*arguments):
        raise RuntimeError("patient CANARY-7391")

    monkeypatch.setattr(training, "train", crash)
    with pytest.raises(hippofed.HippofedError, match="Site a failed"):
        hippofed.simulate(brief_plan(), sites=[write_site(tmp_path / "a", invented_rows(30))], out=tmp_path / "run")
    assert b'"error":"failed"' in sent[-1] and b"CANARY" not in sent[-1]
    assert "CANARY-7391" in (tmp_path / "a/work/a.errors.log").read_text()


@pytest.mark.parametrize(
    ("tested", "policy", "released"),
    [
        ((15, 12), {}, {"all": 27, "a": 15, "b": 12}),
        ((15, 6), {}, {"all": 21, "a": None, "b": None}),
        ((15, 6, 6), {}, {"all": 27, "a": 15, "b": None, "c": None}),
        ((4, 4), {}, {"all": None, "a": None, "b": None}),
        ((15, 12), {"release_results": False}, {"all": 27, "a": None, "b": None}),
        ((15, 6), {"min_people": 5}, {"all": 21, "a": 15, "b": 6}),
    ],
)
def test_results_expose_nobody_even_by_subtraction(tmp_path, sent, tested, policy, released):
    sites = [site_with(tmp_path / name, count, policy=policy) for name, count in zip("abc", tested, strict=False)]
    results = hippofed.simulate(brief_plan(0, 0, 0), sites=sites, out=tmp_path / "run")
    assert {site: tasks["cn_vs_impaired"]["n"] for site, tasks in results["test"].items()} == released
    assert any(b'"cn_vs_impaired":{"n":15,' in reply for reply in sent) == (released["a"] is not None)
