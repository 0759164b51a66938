import functools
import json
import signal
import subprocess

import pytest

from support.commands import FAL, run_expecting_error, run_fal_json, run_fal_process
from support.datasets import write_arrays
from support.processes import get_descendants, wait_for_exit
from support.waiting import wait_until

PLUGIN = """
import numpy as np

from fal_models.families.classifier.classifier import Classifier
from fal_core.objectives import Objective
from fal_core.selection.stepwise import highest
from fal_core.strategies import Strategy
from fal_core.uncertainty import Score


class Newest(Objective):
    def pick(self, query):
        numbers = np.array([int(entry.id, 16) for _, entry in query.candidates])
        return highest(numbers, query.budget, query.quotas)


class Tiny(Classifier):
    @staticmethod
    def create_checkpoint(classes, image_size, source):
        return Classifier.create_checkpoint(classes, 16, "small-cnn")


FIRST = Score(lambda output: output.probabilities[:, 0])
MINE = Strategy(score="first", cache="identity", offer="identity", pool="newest")
"""
ENTRY_POINTS = """
[fal.objectives]
newest = my_methods:Newest
[fal.scores]
first = my_methods:FIRST
[fal.strategies]
mine = my_methods:MINE
[fal.tasks]
tiny = my_methods:Tiny
"""


def test_comparison_resumes_after_sigint_and_writes_report(tmp_path):
    data = write_arrays(tmp_path / "<b>shapes.npz", train=600)
    arguments = ["compare", data, "--policies", "interactive,distributed", "--seeds", 2, "--rounds", 2]
    arguments += [
        "--budget",
        20,
        "--frames",
        30,
        "--steps",
        15,
        "--epochs",
        1,
        "--out",
        output_directory := tmp_path / "out",
    ]
    # A background job inherits a disposition that ignores SIGINT.
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(
        [FAL, *map(str, arguments)], stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    )
    try:
        wait_until(lambda: any(output_directory.glob("runs/*.0.json")), 180)
        descendants = get_descendants(process.pid)
    finally:
        process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, (output_directory / "results.json").exists()) == (130, False)
    wait_for_exit(descendants, 5)

    results = run_fal_json(*arguments)
    assert results == json.loads((output_directory / "results.json").read_text())
    random, interactive, distributed = results["policies"].values()
    assert (random["labels"], random["further"][-1]["labels"], random["label_saving"]) == (56, 224, 1)
    assert (interactive["relayed"], distributed["relayed"]) == (40, 0)
    # A turn offers nothing where the model is certain of every frame, as their gradients are all zero.
    assert distributed["labels"] <= 16 + 2 * 5 < 50 < interactive["labels"] <= 56
    assert interactive["objective"] > distributed["objective"] > 0
    assert interactive["net_saving"] == pytest.approx(interactive["label_saving"])  # both hold out a fifth
    assert interactive["label_saving"] > 0 and random["spent"] == pytest.approx(70)
    assert (
        interactive["curve"][0]["scores"] == distributed["curve"][0]["scores"] == random["curve"][0]["scores"]
    )
    page = (output_directory / "report.html").read_text()
    assert (page.count("<img"), "&lt;b&gt;shapes" in page, "<b>" in page, "http" in page[:3000]) == (
        5,
        True,
        False,
        False,
    )
    assert "different rounds" in run_expecting_error(*arguments, "--rounds", 3)


def test_plugin_adds_strategy_and_task(tmp_path, monkeypatch):
    (tmp_path / "my_methods.py").write_text(PLUGIN)
    (info := tmp_path / "my_methods-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-methods\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def run_with_plugin(*arguments):
        """Use a new process, since a process reads its entry points once."""
        result = run_fal_process(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    options = ["--task", "tiny", "--policies", "mine", "--deal", "routes", "--seeds", 1, "--rounds", 1]
    options += ["--budget", 3, "--start-labels", 0, "--steps", 10, "--epochs", 1, "--jobs", 1, "--json"]
    results = json.loads(run_with_plugin("compare", write_arrays(tmp_path / "a.npz"), *options))
    assert (results["task"], results["policies"]["mine"]["picks"]) == ("tiny", [[[], [239, 238, 237]]])
    run_with_plugin("init", "--classes", "a,b", "--task", "tiny", "--strategy", "mine")
    assert json.loads(run_with_plugin("status", "--json"))["task"] == "tiny"


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("compare --experiment smartl-cityscapes", "Cityscapes, which you must supply"),
        ("compare cifar.npz --experiment fal-cifar10", "cifar.npz does not exist. This needs CIFAR-10"),
        ("compare scene --experiment fal-minst", "neither a file nor one of the experiments"),
        ("compare scene --policies bald --frames 10", "policy bald: the score 'bald' needs dropout"),
        ("init --classes a --strategy mc-entropy", "needs dropout"),
    ],
)
def test_invalid_comparison_reports_cause_and_writes_nothing(tmp_path, command_line, cause):
    assert cause in run_expecting_error(*command_line.split(), cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []
