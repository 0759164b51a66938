"""A fleet learns in a real headless Gazebo. `make gazebo-acceptance` runs this."""

import os

import pytest

from support.commands import run_fal_json


@pytest.mark.skipif(not os.environ.get("FAL_TEST_GAZEBO"), reason="run by `make gazebo-acceptance`")
def test_demo_learns_in_gazebo(tmp_path):
    options = ["--robots", 2, "--rounds", 1, "--budget", 30]
    status = run_fal_json("demo", "--world", "gazebo", *options, cwd=tmp_path)
    (round_,) = status["rounds"]
    assert (round_["labeled"], round_["robot_turns"], status["validation"]) == (30, 2, 150)
    assert round_["score"] >= 0.2
    assert [robot["model"] for robot in status["robots"]] == [2, 2]
