"""The README's demo at full length. CI runs this file."""

from support.commands import run_fal, run_fal_json
from support.simulations import assert_complete_run


def test_demo_learns_from_random_weights(tmp_path):
    result = run_fal("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split()[:7] == ["round", "seen", "offered", "uploaded", "labeled", "bytes", "sent"]
    status = run_fal_json("status", "--workdir", "fal-demo", cwd=tmp_path)
    assert_complete_run(status, robots=3)
    assert [round_["labeled"] for round_ in status["rounds"]] == [15, 30, 45, 60]
    assert status["rounds"][-1]["score"] >= 0.6
    assert status["rounds"][-1]["score"] > status["rounds"][0]["score"]
