"""Twelve live robots replay a public dataset."""

from support.commands import run_fal_json
from support.simulations import assert_complete_run


def test_replay_of_real_fleet_reaches_accuracy_within_uplink_budget(assets, tmp_path):
    data = assets / "data/robocup_msl"
    weights = ["--model", assets / "models/yolov8n.pt", "--image-size", 320]
    status = run_fal_json("replay", data, *weights, "--steps", 150, "--workdir", tmp_path, timeout=1800)
    assert_complete_run(status, robots=12)
    rounds = status["rounds"]
    assert (rounds[-1]["labeled"], sum(round_["seen"] for round_ in rounds)) == (200, 1536)
    assert rounds[-1]["score"] >= 0.35
    assert sum(round_["uplink_bytes"] for round_ in rounds) <= 1.15 * sum(
        round_["frame_bytes"] for round_ in rounds
    )
    originals = {path.read_bytes() for path in data.glob("images/*/*")}
    stored = list(tmp_path.glob("frames/*/*"))
    assert len(stored) == 200 + 291
    assert all(path.read_bytes() in originals for path in stored)
