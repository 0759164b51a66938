"""A live robot and cloud, with forged messages on their ROS graph, and then forged releases over HTTP."""

import contextlib
import dataclasses
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rclpy.duration import Duration
from rclpy.serialization import serialize_message

from fal_cloud.models import registry
from fal_core.fleet import protocol, signing
from fal_core.fleet.rounds import Action
from fal_msgs.msg import RobotStatus
from fal_ros import fleet as topics
from support.cloud import HttpRobot, add_model
from support.frames import make_scene_frames, make_vectors
from support.waiting import wait_until

UNTRUSTED_KEY = signing.generate_signing_key()
FRAMES = make_scene_frames(0, 4)


class UntrustedPublisher:
    def __init__(self, node):
        self._publishers = {topic: topic.create_publisher(node) for topic in SUBSCRIBER_COUNTS}

    def publish_messages(self, topic, *messages):
        """Publish each message truncated and then complete, and wait for all acknowledgments."""
        publisher = self._publishers[topic]
        wait_until(lambda: publisher.get_subscription_count() >= SUBSCRIBER_COUNTS[topic])
        for message in map(topics.to_ros, messages):
            serialized = serialize_message(message)
            publisher.publish(serialized[: len(serialized) // 2])
            publisher.publish(serialized)
        wait_until(lambda: publisher.wait_for_all_acked(Duration(seconds=1)))


# Two are the robot and the test. One is the cloud.
SUBSCRIBER_COUNTS = {topics.ROUNDS: 2, topics.ACCEPTED_ACTIONS: 2, topics.PROPOSED_ACTIONS: 1}


def test_forged_and_replayed_rounds_actions_and_releases_are_ignored(harness):
    harness.configure(
        rounds={"automatic": False, "turn_timeout": 600},
        strategy={"offer": "facility-location", "order": "interactive", "quota": 1},
        gate={"sample_share": 0},
    )
    harness.start_cloud()
    harness.start_robot("a")
    camera, statuses = harness.create_camera("a"), harness.record_messages(RobotStatus, "/a/status")
    wait_until(lambda: harness.get_robot("a")["model"] and harness.get_robot("a")["on_graph"])
    for frame in FRAMES:
        camera.publish_frame(frame)
    wait_until(lambda: harness.get_robot("a")["cached"] == len(FRAMES))
    check_forged_graph_messages(harness, statuses)
    check_forged_releases(harness, camera, statuses)


def check_forged_graph_messages(harness, statuses):
    """The test acts as robot b, whose turn is first, so the round waits during the forged messages."""
    rounds, accepted, untrusted = [], [], UntrustedPublisher(harness.node)
    topics.ROUNDS.create_subscription(harness.node, rounds.append)
    topics.ACCEPTED_ACTIONS.create_subscription(harness.node, accepted.append)
    robot_b = HttpRobot(harness, "b")
    robot_b.state = robot_b.state.model_copy(update={"on_graph": True})
    robot_b.cache_frames(range(2))
    harness.http.post("rounds", json={"budget": 2}).raise_for_status()
    (round_,) = wait_until(lambda: rounds)
    assert round_.robots == ["b", "a"]

    (offered_id, entry), (other_id, _) = robot_b.entries.items()
    valid = Action(round_.id, 0, "b", round_.embedder, [offered_id], b"\1", entry.vectors, by_cloud=False)
    forged = dataclasses.replace(valid, frames=[other_id], vectors=make_vectors(9))
    valid = signing.sign_message(valid, robot_b.config.cloud.key)
    for_a = dataclasses.replace(forged, turn=1, robot="a")
    altered = dataclasses.replace(forged, signature=valid.signature)
    # If robot a accepted either of these, it would skip its turn.
    untrusted.publish_messages(
        topics.ROUNDS, signing.sign_message(dataclasses.replace(round_, id=99, model=99), UNTRUSTED_KEY)
    )
    untrusted.publish_messages(
        topics.ACCEPTED_ACTIONS,
        *(signing.sign_message(for_a, key) for key in (UNTRUSTED_KEY, robot_b.config.cloud.key)),
    )
    untrusted.publish_messages(
        topics.PROPOSED_ACTIONS, forged, altered, signing.sign_message(forged, UNTRUSTED_KEY), valid, valid
    )

    wait_until(lambda: harness.get_status()["rounds"][0]["closed"])
    accepted_by_cloud = wait_until(lambda: (found := filter_cloud_signed(harness, accepted))[1:] and found)
    assert [(action.robot, action.by_cloud) for action in accepted_by_cloud] == [("b", False), ("a", False)]
    assert (accepted_by_cloud[0].frames, harness.get_status()["rounds"][0]["offered"]) == ([offered_id], 2)
    assert max(status.round for status in statuses) <= round_.id


def filter_cloud_signed(harness, messages):
    return [
        message
        for message in messages
        if signing.is_signed_by(message, signing.derive_public_key(harness.fleet.key))
    ]


def check_forged_releases(harness, camera, statuses):
    """Releases are sent over HTTP, so a mock server on the cloud's port forges them."""
    with harness.fleet.store.read() as session:
        old = registry.create_signed_release(session, "a", harness.fleet.key)
        weights = harness.fleet.get_model_path(registry.get_deployed_model(session)).read_bytes()
    second = add_model(harness.fleet)
    with harness.fleet.store.write() as session:
        registry.promote_model(session, second)
    wait_until(lambda: harness.get_robot("a")["model"] == second)
    harness.stop("cloud")

    newer = dataclasses.replace(old, counter=9, model=9)
    expected_errors = {
        "older than this robot's release": old,
        "model 9 is not signed": signing.sign_message(newer, UNTRUSTED_KEY),
        "model 1 is not signed": dataclasses.replace(old, counter=9),
        "truncated or altered": signing.sign_message(
            dataclasses.replace(newer, digest="0" * 64), harness.fleet.key
        ),
    }
    with serve_forged_releases(harness.fleet.config.server.port, weights, old) as server:
        for error, release in expected_errors.items():
            server.release = release
            wait_until(lambda error=error: error in statuses[-1].problem)
            assert camera.publish_frame(FRAMES[0]).model == second
    harness.stop("a")


@contextlib.contextmanager
def serve_forged_releases(port, weights, release):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            response = protocol.SyncResponse(
                revision=1, release=server.release, requests=[], stored=[], closed_round=1
            )
            self._send_body(protocol.pack_body(response))

        def do_GET(self):
            self._send_body(weights) if "/models/" in self.path else self.send_error(404)

        def _send_body(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.release = release
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
