"""Corrupt caches, interrupted downloads and diverging training runs."""

import random
import socket
import threading

import pytest

from fal_cloud.monitoring.status import get_fleet_status
from fal_cloud.training import jobs, trainer
from fal_core.config.schema import RobotSettings
from fal_core.fleet import protocol
from fal_models.families.ultralytics import training
from fal_robot.collection.cache import FrameCache, ScoredFrame
from fal_robot.sync.client import CloudClient, CloudError
from fal_robot.sync.model_manager import ModelManager, ReleaseError
from support.frames import make_noise_frame, make_scoring

PAGE_BYTES = 4096
FRAMES = {seed: make_noise_frame(seed) for seed in range(40)}


def add_frames(cache, seeds):
    for seed in seeds:
        cache.add_frame(ScoredFrame(FRAMES[seed], make_scoring(seed), "/front", seed))


def read_jpegs(cache):
    frames = {frame_id: cache.read_frame(frame_id) for frame_id in cache.get_stale_ids(model=-1)}
    return {frame_id: frame.jpeg for frame_id, frame in frames.items() if frame}


@pytest.mark.parametrize("length", [1, 50, PAGE_BYTES])
def test_cache_recovers_from_corruption_at_any_offset(tmp_path, length):
    add_frames(cache := FrameCache(tmp_path / "intact.db", RobotSettings()), range(30))
    cache.close()
    intact_bytes = (tmp_path / "intact.db").read_bytes()
    jpegs, recovered_counts = {frame.id: frame.jpeg for frame in FRAMES.values()}, []
    for seed in range(60):
        rng, path = random.Random(seed), tmp_path / f"{seed}.db"
        offset = rng.randrange(len(intact_bytes) // PAGE_BYTES) * PAGE_BYTES + rng.choice(
            [0, 8, rng.randrange(100, PAGE_BYTES)]
        )
        path.write_bytes(intact_bytes[:offset] + rng.randbytes(length) + intact_bytes[offset + length :])
        add_frames(cache := FrameCache(path, RobotSettings()), range(30, 40))
        readable_jpegs = read_jpegs(cache)
        protocol.SyncRequest(
            changed=list(map(protocol.to_sketch_row, cache.get_sketch("e1"))), frames_seen=cache.frames_seen
        )
        cache.close()
        assert readable_jpegs.items() <= jpegs.items(), seed
        assert {FRAMES[index].id for index in range(30, 40)} <= readable_jpegs.keys(), seed
        recovered_counts.append(len(readable_jpegs) - 10)
    assert sum(recovered_counts) > 0.8 * 30 * len(recovered_counts)


class TruncatingProxy:
    """Forwards requests to `port`, and closes each connection after `byte_limit` response bytes."""

    def __init__(self, port, byte_limit):
        self.forwarded_bytes, self.corrupts_last_byte = 0, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve_connections, args=(port, byte_limit), daemon=True).start()

    def _serve_connections(self, port, byte_limit):
        while True:
            with self._listener.accept()[0] as robot, socket.create_connection(("127.0.0.1", port)) as cloud:
                cloud.sendall(robot.recv(PAGE_BYTES).replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n"))
                response = cloud.makefile("rb").read(byte_limit)
                self.forwarded_bytes += len(response)
                robot.sendall(response[:-1] + bytes([response[-1] ^ self.corrupts_last_byte]))


@pytest.mark.on_backends_too
def test_interrupted_download_resumes_and_corrupt_download_restarts(cloud, tmp_path):
    robot = cloud.add_robot("a")
    release, connection = robot.sync().release, robot.config.cloud
    proxy = TruncatingProxy(cloud.fleet.config.server.port, int(release.size * 0.3))
    client = CloudClient(connection.model_copy(update={"url": proxy.url}))
    manager = ModelManager(tmp_path / "models", connection.public_key)

    def install_with_retries():
        for _ in range(3):
            with pytest.raises(CloudError):
                manager.install_release(release, client.download_model)
        return manager.install_release(release, client.download_model)

    proxy.corrupts_last_byte = True
    with pytest.raises(ReleaseError, match="truncated or altered"):
        install_with_retries()
    assert manager.deployed is None
    proxy.forwarded_bytes, proxy.corrupts_last_byte = 0, False
    assert install_with_retries()
    assert proxy.forwarded_bytes < 1.01 * release.size


def test_diverged_training_reports_error_and_releases_no_model(start_cloud, monkeypatch):
    cloud = start_cloud(gate={"promote": "automatic"}, training={"min_steps": 10})
    for frame in cloud.enqueue_frames(2):
        cloud.submit_label(frame, boxes=[])
    monkeypatch.setattr(training, "SCRATCH_LEARNING_RATE", 1e30)
    with cloud.fleet.store.write() as session:
        job = jobs.request_training(session).id
    with pytest.raises(ArithmeticError):
        trainer.run_job(cloud.fleet, job)
    status = get_fleet_status(cloud.fleet)
    assert (status["model"], len(status["models"])) == (1, 1)
    assert "diverged" in status["training"]["error"]
