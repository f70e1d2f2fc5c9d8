import csv

import pytest
from PIL import Image

from lipnets import cli
from lipnets.io import files
from lipnets.runs import compare


def make_run(path, report=None, fingerprint="f", **config):
    path.mkdir(parents=True)
    files.write_json(path / "config.json", {"config": config, "fingerprint": fingerprint})
    if report is not None:
        files.write_json(path / "report.json", report)
    return path


def test_runs_are_grouped_by_all_but_the_seed_and_strays_are_named(tmp_path, capsys):
    for seed, score in enumerate([0.5, 0.9, 0.7, 0.6]):
        report = {"eps": 0.1, "clean_accuracy": 0.95, "certified_accuracy": score}
        make_run(tmp_path / f"a{seed}", report, seed=seed, model={"rho": 0.3}, log={"eval_epochs": seed})
    make_run(tmp_path / "=b", {"certified_accuracy": 0.4}, model={"rho": 0.1}, data={"name": r"$\oops$"})
    make_run(tmp_path / "paused")
    (make_run(tmp_path / "damaged") / "report.json").write_text("{")
    (tmp_path / "notes").mkdir()
    (tmp_path / "summary.csv").write_text(
        "metric,runs,best,median,mean,std,worst,best_run\nfrom the last time"
    )
    assert cli.main(["summarize", *map(str, sorted(tmp_path.iterdir())), str(tmp_path / "a0")]) == 0

    out, err = capsys.readouterr()
    assert err.count("Skipped") == 3
    assert all(text in err for text in ("paused is unfinished", "is damaged", "notes is not a run"))
    assert "certified accuracy 4 90.00% 65.00% 67.50% 17.08% 50.00%" in " ".join(out.split())
    single, certified, clean = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert (single["model.rho"], single["runs"], single["std"]) == ("0.1", "1", "")
    assert (certified["model.rho"], certified["best_run"]) == ("0.3", str(tmp_path / "a1"))
    numbers = [float(certified[name]) for name in ("best", "median", "mean", "std", "worst")]
    assert numbers == pytest.approx([0.9, 0.65, 0.675, (0.0875 / 3) ** 0.5, 0.5])
    assert clean["metric"] == "clean_accuracy"
    with Image.open(tmp_path / "summary.png") as plot:
        assert plot.convert("L").getextrema() == (0, 255)


def test_other_data_is_another_group_and_a_folder_stands_for_its_runs(tmp_path, caplog):
    for name, fingerprint in {"a": "one", "b": "two", "c": "two"}.items():
        make_run(tmp_path / name, {"dunn": 2.0, "hits_at_1": 0.5}, fingerprint)
    found = compare.collect([tmp_path])
    sizes = {group.settings["data.fingerprint"]: len(group.scores["dunn"]) for group in found}
    assert sizes == {"one": 1, "two": 2}
    assert "repeats the seed" in caplog.text


def test_two_split_files_of_one_graph_get_two_titles(tmp_path):
    for name in "ab":
        make_run(tmp_path / name, {"accuracy": 0.5}, "0" * 32 + name * 32)
    titles = {group.settings["data.fingerprint"] for group in compare.collect([tmp_path])}
    assert titles == {"0000aaaa", "0000bbbb"}


def test_nothing_to_summarize_is_a_mistake(tmp_path, capsys):
    assert cli.main(["summarize", str(tmp_path / "*")]) == 2
    assert "does not exist" in capsys.readouterr().err
