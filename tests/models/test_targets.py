"""The labels of the models that a command names."""

from pathlib import Path

import pytest
import tiny

from zseval.models.files.expansion import expand


def labels_of(names, folders, given=()):
    for folder in folders:
        Path(folder).mkdir(parents=True, exist_ok=True)
    return [target.label for target in expand(names, given)]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["A/model", "B/model", "B/other"], ["A/model", "B/model", "other"]),
        (["A/x/model", "B/x/model", "B/y/model"], ["A/x/model", "B/x/model", "y/model"]),
        (["A/run/step_1", "B/run/step_2"], ["A/run/step_1", "B/run/step_2"]),
        (["A/run/step_1", "A/run/step_2"], ["run/step_1", "run/step_2"]),
        (["A/model", "B/../A/model"], ["model", "model again"]),
    ],
)
def test_a_label_keeps_as_much_of_the_path_as_it_needs(names, labels):
    assert labels_of(names, names) == labels


def test_two_series_with_one_label_are_marked_as_wholes():
    labels = labels_of(["A", "B"], ["A/step_1", "B/step_1", "B/step_2"], given=["run", "run"])
    assert labels == ["run/step_1", "run again/step_1", "run again/step_2"]


def test_like_named_series_keep_their_labels_when_a_step_is_added(zseval):
    def labels_after_saving(*folders):
        for folder in folders:
            tiny.save(tiny.model(seed=sum(folder.encode())), folder)
        questions = ("-b", "sample:copa", "--limit", 2, "-f", "cloze")
        output = zseval("run", "A/seed0", "B/seed0", *questions, "--out", "curves", "--json")
        return {run["label"]: run["model"]["id"] for run in output.json["runs"]}

    folders = ["A/seed0/checkpoint-40", "B/seed0/checkpoint-80"]
    assert labels_after_saving(*folders) == {folder: folder for folder in folders}
    folders.append("A/seed0/checkpoint-80")
    assert labels_after_saving(folders[-1]) == {folder: folder for folder in folders}
