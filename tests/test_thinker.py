"""Model-written reference reports, from an endpoint on loopback and from a local model."""

import json
from pathlib import Path

import pytest

import hippofed
from benchmarks.stand_in_writer import stand_in_writer
from hippofed_client import erasure, thinker
from hippofed_client.site_file import load_site_file
from hippofed_model.plans import load_plan
from tests.checkpoints import write_checkpoint
from tests.helpers import brief_plan, command, invented_rows, parse_csv, write_site


@pytest.fixture
def endpoint():
    with stand_in_writer() as opened:
        yield opened


def test_two_refinements_then_the_label_each_audited_and_the_reports_are_marked(tmp_path, endpoint):
    address, requests = endpoint
    site = write_site(tmp_path / "a", invented_rows(60, prefix="CANARY-"))
    done = command("site", "write-reports", site, "--model", "stand-in", "--endpoint", address, "--limit", 3)
    assert "3 new (2 needed the true label)" in done.stdout
    assert [len(messages) for messages in requests] == [1, 1, 1, 3, 3, 3, 5, 5, 5, 7, 7]
    assert "CANARY" not in json.dumps(requests) and "2019" not in json.dumps(requests)
    assert command("site", "audit", site).stdout.count("to stand-in on 127.0.0.1") == len(requests)

    written = thinker.write_reports(load_site_file(site), load_plan(), "stand-in", address, None)
    rows = parse_csv(written.path.read_text())
    assert (written.kept, written.fresh) == (3, 57)
    assert {(row["evidence"], row["written_by_model"]) for row in rows} == {("mmse", "stand-in")}
    site.write_text(site.read_text().replace("reports: ", f"reports: {written.path} ", 1))
    results = hippofed.simulate(brief_plan(0, 1, 0), sites=[site], out=tmp_path / "run")
    assert results["text"]["model_written_references"] == 1


@pytest.mark.parametrize(
    ("address", "cause"),
    [("https://other.invalid/v1", "does not list"), ("http://listed.invalid", "only over https"), ("x", "such as")],
)
def test_an_endpoint_beyond_the_policy_is_refused_before_any_call(tmp_path, monkeypatch, address, cause):
    monkeypatch.setattr("httpx.Client", lambda *_, **__: pytest.fail("a request was made"))
    site = load_site_file(write_site(tmp_path / "a", invented_rows(30), policy={"writer_hosts": ["listed.invalid"]}))
    with pytest.raises(hippofed.HippofedError, match=cause):
        thinker.write_reports(site, load_plan(), "any", address, 1)


def test_a_local_model_that_writes_nonsense_leaves_no_report(tmp_path, monkeypatch):
    monkeypatch.setattr("hippofed_client.thinker.models.MAX_TOKENS", 4)
    model, site = (
        write_checkpoint(tmp_path / "m", "llama"),
        load_site_file(write_site(tmp_path / "a", invented_rows(30))),
    )
    with pytest.raises(hippofed.HippofedError, match="no chat template"):
        thinker.write_reports(site, load_plan(), model, None, 1)
    (Path(model) / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    written = thinker.write_reports(site, load_plan(), model, None, 1)
    assert (written.failed, written.fresh) == (1, 0) and not written.path.exists()
    assert (site.work_dir / "a.audit.jsonl").read_text().count("write-report") == 4


def test_a_withdrawal_and_leaving_delete_model_written_reports(tmp_path, endpoint):
    site = load_site_file(write_site(tmp_path / "a", invented_rows(30)))
    path = thinker.write_reports(site, load_plan(), "stand-in", endpoint[0], 2).path
    erasure.withdraw(site, "P0000")
    assert [row["subject"] for row in parse_csv(path.read_text())] == ["P0001"]
    erasure.leave(site)
    assert not path.exists()
