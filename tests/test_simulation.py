"""Whole runs: what they produce, how they resume, and what they refuse."""

import json
import subprocess
import time

import numpy as np
import pytest
import safetensors.numpy
import yaml

import hippofed
from hippofed_client.splits import split_of
from hippofed_model.metrics.tasks import TASKS
from hippofed_server.store import exclusive
from tests.helpers import COMMAND, HEADER, brief_plan, command, invented_rows, parse_csv, write_site


def weights(run):
    return safetensors.numpy.load_file(run / "model" / "weights.safetensors")


def demo_sites(run):
    return sorted(run.glob("sites/*/site.yaml"))


def test_the_demo_runs_every_stage_and_ends_with_a_case(demo):
    run, done = demo
    results = json.loads((run / "results.json").read_text())
    assert list(results["test"]) == ["all", "adni", "aibl", "oasis"]
    assert all(list(tasks) == list(TASKS) for tasks in results["test"].values())
    assert results["test"]["all"]["cn_vs_impaired"]["n"] >= 10
    assert results["reports"]["invented_numbers"] == 0
    assert [len(stage["validation"]) for stage in results["stages"].values()] == [2, 4, 2]
    for stage in results["stages"].values():
        losses = [scores["loss"] for scores in stage["validation"]]
        assert stage["best_round"] == losses.index(min(losses))
    assert results["synthetic"] and "synthetic data" in done.stdout
    assert "Diagnosis:" in done.stdout and "diagnose" in done.stdout.splitlines()[-1]
    assert "on cpu" in done.stderr or "on cuda" in done.stderr


def test_a_killed_run_resumes_to_the_same_weights(demo, tmp_path):
    run, _ = demo
    arguments = [
        "simulate",
        run.parent / "plan.yaml",
        *(p for s in demo_sites(run) for p in ("--site", s)),
        "--out",
        tmp_path,
    ]
    for moment in ("checkpoints/sft/round-000001.safetensors", "checkpoints/rft/round-000001.safetensors"):
        process = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL)
        while not (tmp_path / moment).exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
        assert process.wait() != 0
    torn = tmp_path / "checkpoints/sft/round-000003.safetensors"
    torn.write_bytes(torn.read_bytes()[:1000])

    done = command(*arguments)
    assert "resuming after round 2" in done.stderr and "PT round" not in done.stderr
    expected = weights(run)
    assert all(np.array_equal(array, expected[name]) for name, array in weights(tmp_path).items())
    assert (tmp_path / "results.json").read_text() == (run / "results.json").read_text()


def test_a_run_keeps_the_records_that_it_began_with(tmp_path):
    site = write_site(tmp_path / "a", invented_rows(60))
    first = hippofed.simulate(brief_plan(0, 1, 0), sites=[site], out=tmp_path / "run")
    (tmp_path / "run/results.json").unlink()
    (tmp_path / "a/visits.csv").unlink()
    assert hippofed.simulate(brief_plan(0, 1, 0), sites=[site], out=tmp_path / "run") == first

    namesake = write_site(tmp_path / "b", invented_rows(60), name="a")
    with pytest.raises(hippofed.HippofedError, match="other records"):
        hippofed.simulate(brief_plan(0, 1, 0), sites=[namesake], out=tmp_path / "run")


def test_a_different_plan_or_a_second_process_is_refused(demo):
    run, _ = demo
    before = (run / "results.json").read_bytes()
    with pytest.raises(hippofed.HippofedError, match=r"stages\.sft\.rounds was 3 and is now 4"):
        hippofed.simulate(brief_plan(sft=4), sites=demo_sites(run), out=run)
    with pytest.raises(hippofed.HippofedError, match="the sites were"):
        hippofed.simulate(brief_plan(sft=3), sites=demo_sites(run)[:2], out=run)
    with exclusive(run), pytest.raises(hippofed.HippofedError, match="Another hippofed"):
        hippofed.simulate(brief_plan(sft=3), sites=demo_sites(run), out=run)
    assert (run / "results.json").read_bytes() == before


def test_one_step_of_plain_sgd_equals_pooled_training(demo, tmp_path):
    """Sites of different sizes, with scans, masks and repeat visits, against one site that holds them all."""
    run, _ = demo
    tables = [parse_csv(command("site", "visits", site).stdout) for site in demo_sites(run)]
    header = list({name: None for table in tables for name in table[0]})
    rows = [[row.get(name, "") for name in header] for table in tables for row in table]
    pooled = write_site(tmp_path / "pooled", rows, header, scans={"space": "mni152"})
    sgd = {"local_steps": 1, "batch_size": 1000, "optimizer": "sgd", "max_grad_norm": None, "learning_rate": 0.002}
    plan = brief_plan(0, 2, 0, stages={"sft": sgd})

    def trained(sites, out, plan=plan):
        hippofed.simulate(plan, sites=sites, out=tmp_path / out)
        return safetensors.numpy.load_file(max((tmp_path / out).glob("checkpoints/sft/*")))["weights"]

    federated, together = trained(demo_sites(run), "federated"), trained([pooled], "together")
    first_round = safetensors.numpy.load_file(min((tmp_path / "together").glob("checkpoints/sft/*")))["weights"]
    assert abs(federated - together).max() < 1e-6 < 1e-3 < abs(first_round - together).max()


def test_a_harmful_rft_is_not_handed_on(tmp_path):
    site = write_site(tmp_path / "a", invented_rows(90))
    sft = {"local_steps": 40, "batch_size": 8}
    plan = brief_plan(0, 2, 1, stages={"sft": sft, "rft": {"learning_rate": 0.5, "batch_size": 4}})
    results = hippofed.simulate(plan, sites=[site], out=tmp_path / "run")
    before, after = (scores["loss"] for scores in results["stages"]["rft"]["validation"])
    assert after > before and results["stages"]["rft"]["best_round"] == 0
    assert not any(array.any() for name, array in weights(tmp_path / "run").items() if "lora_B" in name)
    assert results["reports"]["valid_format"] > 0.9 and results["test"]["all"]["cn_vs_impaired"]["auc"] > 0.9


def test_unlabelled_and_one_class_sites_train_and_score_null_with_the_reason(tmp_path):
    controls = write_site(tmp_path / "a", [[*row[:4], "CN", *row[5:]] for row in invented_rows(40)])
    unlabelled = write_site(tmp_path / "b", [[row[0], row[2]] for row in invented_rows(2, prefix="Q")], ["ID", "Age"])
    results = hippofed.simulate(brief_plan(), sites=[controls, unlabelled], out=tmp_path / "run")
    assert all(task["auc"] is None and "labels" in task["reason"] for task in results["test"]["all"].values())
    case = hippofed.diagnose(tmp_path / "run", {"mmse": 12})
    assert (case.diagnosis, case.probabilities) == ("Undetermined", {})


def test_bad_scans_are_left_out_and_listed_at_their_site(tmp_path):
    rows = [[*row, ""] for row in invented_rows(30)]
    rows[0][-1], rows[1][-1] = "gone.nii.gz", "noise.nii.gz"
    rows.append(["only-a-scan", *[""] * 7, "gone.nii.gz"])
    site = write_site(tmp_path / "a", rows, [*HEADER, "scan"])
    (tmp_path / "a/noise.nii.gz").write_bytes(b"not a scan")
    hippofed.simulate(brief_plan(stages={"sft": {"batch_size": 50}}), sites=[site], split=2, out=tmp_path / "run")
    listed = [row for path in tmp_path.glob("a/work/runs/*/*/left_out.csv") for row in parse_csv(path.read_text())]
    assert {row["subject"]: "damaged" in row["reason"] for row in listed} == {
        "P0000": False,
        "P0001": True,
        "only-a-scan": False,
    }


def test_test_people_shape_no_statistic_and_cdr_is_no_input(tmp_path):
    def statistics(name, age_of_others):
        rows = [[*row, n % 3] for n, row in enumerate(invented_rows(60))]
        for row in rows:
            row[2] = row[2] if split_of(row[0], 0) == "train" else age_of_others
        site = write_site(tmp_path / name, rows, [*HEADER, "CDRSB"], measures=["CDRSB"])
        hippofed.simulate(brief_plan(0, 0, 0), sites=[site], out=tmp_path / name / "run")
        return json.loads((tmp_path / name / "run/model/model.json").read_text())["statistics"]

    young = statistics("young", 20)
    assert young == statistics("old", 110)
    assert young["measures"] == ["age", "faq", "mmse", "sex", "vitamin_b12"]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ({"stages": {"sft": {"round": 3}}}, "stages.sft.round: no such setting. Did you mean 'rounds'"),
        ({"stages": {"rft": {"group_size": 1}}}, "group_size"),
        ({"preset": "huge"}, "no preset 'huge'"),
        ({"inputs": ["mmes"]}, "Did you mean 'mmse'"),
        (brief_plan(0, 3, 0, stages={"sft": {"learning_rate": 1e30, "optimizer": "sgd"}}), "not finite"),
    ],
)
def test_a_bad_plan_names_the_cause(tmp_path, plan, cause):
    with pytest.raises(hippofed.HippofedError, match=cause):
        hippofed.simulate(plan, sites=[write_site(tmp_path / "a", invented_rows(30))], out=tmp_path / "run")


def test_a_missing_device_is_named(tmp_path):
    site = write_site(tmp_path / "a", invented_rows(30), device="cuda:99")
    with pytest.raises(hippofed.HippofedError, match="no device 'cuda:99'"):
        hippofed.simulate(sites=[site], out=tmp_path / "run")


@pytest.mark.parametrize("preset", ["tiny", "small"])
def test_plan_init_writes_the_default_plan(tmp_path, preset):
    from hippofed_model.plans import load_plan

    command("plan", "init", tmp_path / "plan.yaml", "--preset", preset)
    assert yaml.safe_load((tmp_path / "plan.yaml").read_text())["preset"] == preset
    assert load_plan(tmp_path / "plan.yaml") == load_plan(preset=preset)
    assert "already exists" in command("plan", "init", tmp_path / "plan.yaml", fails=True).stderr
