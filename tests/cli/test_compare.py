import csv
import io
import json
import shutil
import statistics

import pytest

from kdrift_core import analyze, open_run
from kdrift_core.findings.comparison import experiments
from kdrift_core.run.manifest import Manifest
from kdrift_train.training import train


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    for name, method, options in [
        ("a0", "sgd", {"seed": 0}),
        ("a1", "sgd", {"seed": 1}),
        ("b", "sgd", {"learning_rate": 0.02}),
        ("again", "sgd", {"seed": 1}),
        ("tuned", "sgd", {"validation": 0.2, "tune": True}),
        ("alone", "separate", {"name": "=a_b & {c}"}),
    ]:
        train(method, "split-mnist-5k", folder / name, tasks=3, epochs=1, **options)
    shutil.copytree(folder / "a0", folder / "copy")
    return folder


def test_seeds_make_one_row_whose_numbers_are_those_of_performance(user, runs):
    names = ["a0", "a1", "b", "alone"]
    truth = {name: analyze(open_run(runs / name), "performance") for name in names}
    seeds, other, alone = user.json("compare", *(runs / name for name in [*names, "copy"]))
    assert (seeds["experiment"], seeds["seeds"]) == ("sgd on split-mnist-5k (learning_rate=0.01)", 2)
    for key, metric in (("acc", "final_accuracy"), ("bwt", "bwt")):
        values = [truth[name][metric] for name in ("a0", "a1")]
        assert [seeds[key], seeds[f"{key}_sd"]] == pytest.approx([statistics.mean(values), statistics.stdev(values)])
    assert other["trans"] == pytest.approx(truth["b"]["final_accuracy"] - truth["alone"]["final_accuracy"])
    assert (other["acc_sd"], alone["trans"], alone["bwt"]) == (None, 0, 0)


def test_names_stay_text_in_csv_and_latex_and_trans_says_what_it_needs(user, runs):
    (row,) = csv.DictReader(io.StringIO(user.run("compare", runs / "alone", "--csv").stdout))
    assert (row["experiment"], row["acc_sd"]) == ("'=a_b & {c}", "")
    line = rf"=a\_b \& \{{c\}} & 1 & ${100 * float(row['acc']):.2f}$ & $0.00$ & $0.00$ \\"
    assert line in user.run("compare", runs / "alone", "--latex").stdout.splitlines()
    done = user.run("compare", runs / "a0", runs / "a1")
    assert "kdrift train separate" in done.stderr
    assert done.stdout.count("±") == 2
    assert done.stdout.split()[-1] == "-"


def test_a_repeated_seed_is_refused_and_validation_accuracy_is_marked(user, runs):
    assert "the same seed" in user.error("compare", runs / "a1", runs / "again")
    assert user.json("compare", runs / "tuned")[0]["experiment"].endswith("on validation data")


@pytest.mark.parametrize(
    ("configs", "groups"),
    [
        ([{"lr": 1, "run": {"seed": 0}}, {"run": {"seed": 1}, "lr": 1}, {"lr": 2, "run": {"seed": 1}}], [[0, 1], [2]]),
        ([{"lr": 1}, {"lr": 1}, {}, {}], [[0], [1], [2], [3]]),
        ([{"seed": 0}, {"seed": 1}], [[0], [1]]),
        ([{"out": out, "seed": seed} for seed, out in enumerate(["r/sgd", "r/sgd_seed1", "r/ewc-2"])], [[0, 1], [2]]),
        ([{"lr": 1, "out": out, "seed": 0} for out in ("wd0.1", "wd0.2")], [[0], [1]]),
        ([{"data_dir": "a", "out": 1, "seed": 0}, {"data_dir": "b", "out": 1, "seed": 1}], [[0], [1]]),
        ([{"lr": 1, "data_seed": 0, "seeds": 1}, {"lr": 1, "data_seed": 1, "seeds": 2}], [[0], [1]]),
    ],
    ids=lambda value: json.dumps(value)[:30],
)
def test_only_a_seed_in_the_configuration_makes_runs_repeats(configs, groups):
    runs = [Manifest.model_construct(name=f"run {place}", config=config) for place, config in enumerate(configs)]
    assert [experiment.members for experiment in experiments(runs)] == groups
