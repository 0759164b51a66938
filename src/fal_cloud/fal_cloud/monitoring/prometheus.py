"""The fleet's status as Prometheus metrics. They are read from the store, so they survive a restart."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fal_cloud.fleet import Fleet
from fal_cloud.monitoring.status import Report, get_model_report, get_summary, list_robot_reports

Family = type[CounterMetricFamily] | type[GaugeMetricFamily]

# Maps a field of a robot's report to its metric's name, type and help text.
ROBOT_METRICS: dict[str, tuple[str, Family, str]] = {
    "present": ("up", GaugeMetricFamily, "1 if the robot was in contact in the last minute"),
    "problem": ("problem", GaugeMetricFamily, "1 if the robot reports a problem"),
    "model": ("model", GaugeMetricFamily, "The model that the robot runs, or 0"),
    "frame_rate": ("frame_rate", GaugeMetricFamily, "Frames per second, over all cameras"),
    "cached": ("cache_frames", GaugeMetricFamily, "Frames in the robot's cache"),
    "cache_bytes": ("cache_bytes", GaugeMetricFamily, "Bytes of JPEG in the robot's cache"),
    "requested": ("requested_frames", GaugeMetricFamily, "Frames that the robot has yet to upload"),
    "frames_seen": ("frames_seen", CounterMetricFamily, "Frames that the robot has seen"),
    "uplink_bytes": ("uplink_bytes", CounterMetricFamily, "Bytes that the robot has sent"),
}


def render_metrics(fleet: Fleet) -> bytes:
    """Return the fleet's and this process's metrics in the Prometheus text format."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    with fleet.store.read() as session:
        status: Report = get_summary(fleet, session) | {"robots": list_robot_reports(session)}
        registry.register(_StatusCollector(status, get_model_report(session, status["model"])))
    return generate_latest(registry)


class _StatusCollector(Collector):
    def __init__(self, status: Report, model: Report) -> None:
        self._status, self._model = status, model

    def collect(self) -> Iterator[Metric]:
        status, model = self._status, self._model
        states = {state: status[state] for state in ("queued", "labeled", "skipped", "validation")}
        yield _build_labeled_metric("fal_frames", GaugeMetricFamily, "Stored frames", "state", states)
        yield CounterMetricFamily("fal_rounds", "Rounds opened", status["last_round"])
        yield GaugeMetricFamily("fal_model", "The id of the deployed model", status["model"])
        if model["score"] is not None:
            yield GaugeMetricFamily(
                "fal_model_score", "The deployed model's validation score", model["score"]
            )
            scores = model["class_scores"]
            yield _build_labeled_metric(
                "fal_class_score", GaugeMetricFamily, "The deployed model's score per class", "class", scores
            )
        latest_state = status["training"] and status["training"]["state"]
        job_states = {state: state == latest_state for state in ("waiting", "running", "done", "failed")}
        yield _build_labeled_metric(
            "fal_training", GaugeMetricFamily, "1 for the current run's state", "state", job_states
        )
        robots = [robot | {"problem": robot["problem"] != ""} for robot in status["robots"]]
        for field, (name, family, help_text) in ROBOT_METRICS.items():
            values = {robot["name"]: robot[field] or 0 for robot in robots if not robot["revoked"]}
            yield _build_labeled_metric(f"fal_robot_{name}", family, help_text, "robot", values)


def _build_labeled_metric(name: str, family: Family, help_text: str, label: str, values: Report) -> Metric:
    metric = family(name, help_text, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], float(value))
    return metric
