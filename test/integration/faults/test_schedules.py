"""Every round completes, and no acknowledged data is lost or duplicated, under seeded fault schedules."""

import os

import pytest

from fal_core.fleet.rounds import Action
from support.cloud import configure_fleet
from support.schedules import SimulationFactory

SCHEDULE_COUNT = int(os.environ.get("FAL_SCHEDULES", 200))  # `make schedules` sets 10,000
BATCH_SIZE = 50


@pytest.mark.parametrize("first_seed", range(0, SCHEDULE_COUNT, BATCH_SIZE))
def test_invariants_hold_under_network_faults_clock_jumps_and_restarts(fleet_directory, first_seed):
    rounds = {"automatic": False, "request_expiry": 300}
    fleet = configure_fleet(fleet_directory, rounds=rounds, robot={"cache_frames": 6})
    robot_turns = cloud_turns = upload_count = 0
    with SimulationFactory(fleet) as factory:
        for seed in range(first_seed, first_seed + BATCH_SIZE):
            simulation = factory.create_simulation(seed)
            try:
                simulation.run()
                simulation.check_invariants()
            except Exception as error:
                raise AssertionError(f"seed {seed}: {error!r} {simulation.get_pending_work()}") from error
            actions = [message for message in simulation.published if isinstance(message, Action)]
            cloud_turns += sum(action.by_cloud for action in actions)
            robot_turns += sum(not action.by_cloud for action in actions)
            upload_count += len(simulation.uploaded)
    # The invariants would hold trivially if the schedules had few turns or uploads.
    assert min(robot_turns, cloud_turns, upload_count) > BATCH_SIZE / 2
