"""Assertions on the status of a finished simulation."""


def assert_complete_run(status, robots):
    assert [robot["model"] for robot in status["robots"]] == [status["model"]] * robots
    assert all((round_["robot_turns"], round_["cloud_turns"]) == (robots, 0) for round_ in status["rounds"])
