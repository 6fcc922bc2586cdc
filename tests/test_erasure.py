"""Withdrawing one person, and leaving."""

import json
import shutil

import pytest
import yaml

import hippofed
from hippofed_client import erasure, training
from hippofed_client.site_file import load_site_file
from hippofed_client.splits import split_of
from tests.helpers import command, invented_rows, parse_csv, quick_plan, write_site


def mentions(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_a_withdrawal_reaches_a_run_in_its_next_round(tmp_path, monkeypatch):
    site = write_site(tmp_path / "a", invented_rows(60))
    person = next(row[0] for row in invented_rows(60) if split_of(row[0], 0) == "train")
    train, trained_on = training.train, []

    def withdrawing(stage, people, *rest):
        trained_on.append(person in {examples[0].person for examples in people})
        erasure.withdraw(load_site_file(site), person)
        train(stage, people, *rest)

    monkeypatch.setattr(training, "train", withdrawing)
    hippofed.simulate(quick_plan(2), sites=[site], out=tmp_path / "run")
    assert trained_on == [True, False] and not mentions(tmp_path / "a/work", person)


def test_withdraw_clears_caches_and_predictions_and_leave_keeps_only_ledger_and_log(demo, tmp_path):
    shutil.copytree(demo[0] / "sites/adni", tmp_path / "adni", ignore=shutil.ignore_patterns("work"))
    site, work = tmp_path / "adni/site.yaml", tmp_path / "adni/work"
    site.write_text(yaml.safe_dump({**yaml.safe_load(site.read_text()), "data": "download"}))
    plan = quick_plan(1)
    hippofed.simulate(plan, sites=[site], out=tmp_path / "run")
    (work / "privacy-ledger.json").write_text(json.dumps({"format": 1, "runs": {}}))
    visits = parse_csv(command("site", "visits", site).stdout)
    person = next(visit["subject"] for visit in visits if visit["scan"] and split_of(visit["subject"], 0) == "test")
    scans = len(list(work.glob("cache/scans/*")))
    assert {path.name for path in mentions(work, person)} >= {"records.json", "predictions.csv"}

    assert "nobody with the ID" in command("site", "withdraw", site, "nobody", fails=True).stderr
    assert "from 1 run" in command("site", "withdraw", site, person).stdout
    assert not mentions(work, person) and person not in command("site", "visits", site).stdout
    assert len(list(work.glob("cache/scans/*"))) == scans - sum(
        v["subject"] == person and bool(v["scan"]) for v in visits
    )

    erasure.leave(load_site_file(site))
    kept = {path.name for path in work.rglob("[!.]*") if path.is_file()}
    assert kept == {
        "adni.audit.head.json",
        "adni.audit.jsonl",
        "adni.identity.json",
        "privacy-ledger.json",
        "withdrawn.json",
    }
    audit = command("site", "audit", site).stdout
    assert "a person was withdrawn" in audit and "was deleted" in audit and "chain intact" in audit
    with pytest.raises(hippofed.HippofedError, match="other records"):
        hippofed.simulate(plan, sites=[site], out=tmp_path / "run")
