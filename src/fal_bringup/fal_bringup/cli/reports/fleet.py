"""Prints parts of the result of `get_fleet_status`, as tables or as JSON."""

import json
import sys
from typing import Any

from fal_bringup.cli.tables import Columns, Row, print_table
from fal_bringup.cli.terminal import sanitize_text
from fal_cloud.progress import format_progress

Status = dict[str, Any]

GATE_FAILED_STATUS = 1


def _format_score(row: Row) -> str:
    return "-" if row["score"] is None else f"{row['score']:.3f}"


def _describe_connection(robot: Row) -> str:
    if robot["revoked"]:
        return "revoked"
    if robot["present"] and robot["holding"]:
        return "not uploading"
    return ("ROS and HTTP" if robot["on_graph"] else "HTTP") if robot["present"] else "offline"


ROUND_COLUMNS: Columns = {
    "round": lambda row: row["id"],
    "seen": lambda row: row["seen"],
    "offered": lambda row: row["offered"],
    "uploaded": lambda row: row["uploaded"],
    "labeled": lambda row: row["labeled"],
    "bytes sent": lambda row: row["uplink_bytes"],
    "robot turns": lambda row: f"{row['robot_turns']}/{row['robot_turns'] + row['cloud_turns']}",
    "model": lambda row: row["model"],
    "score": _format_score,
}
ROBOT_COLUMNS: Columns = {
    "robot": lambda row: row["name"],
    "model": lambda row: row["model"] or "-",
    "seen": lambda row: row["frames_seen"],
    "blank or blurred": lambda row: row["poor_frames"],
    "cached": lambda row: row["cached"],
    "link": _describe_connection,
    "problem": lambda row: row["problem"],
}
MODEL_COLUMNS: Columns = {
    "model": lambda row: row["id"],
    "architecture": lambda row: row["architecture"] or "-",
    "image size": lambda row: str(row["image_size"] or "-"),
    "provenance": lambda row: row["provenance"] or "-",
    "labels": lambda row: row["labels"],
    "score": _format_score,
    "gate": lambda row: row["verdict"],
    "reason": lambda row: "" if row["reason"] == row["provenance"] else row["reason"],
}


def print_status(status: Status, as_json: bool) -> None:
    """Print the rounds, the robots, the deployed model and any unfinished training job."""
    if as_json:
        print(json.dumps(status))
        return
    print_table(_rename_score_column(ROUND_COLUMNS, status), status["rounds"], "No round has run yet.")
    print_table(ROBOT_COLUMNS, status["robots"], "No robots yet. Add one with `fal robots add NAME`.")
    print("Model {model} is deployed. {labeled} frames are labeled, and {queued} queued.".format(**status))
    if (job := status["training"]) and job["state"] != "done":
        progress = format_progress(job["step"], job["steps"], job["remaining_seconds"])
        position = f" at step {progress}" if job["steps"] else ""
        print(f"Training run {job['id']}: {job['state']}{position}{job['error'] and ': '}{job['error']}.")


def print_robots(status: Status, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"robots": status["robots"]}))
    else:
        print_table(ROBOT_COLUMNS, status["robots"], "No robots yet.")


def print_models(status: Status, as_json: bool, **json_fields: object) -> None:
    """Print the models, the current release, and the robots that failed to load it."""
    if as_json:
        print(json.dumps({name: status[name] for name in ("model", "canary", "models")} | json_fields))
        return
    print_table(_rename_score_column(MODEL_COLUMNS, status), status["models"])
    print(f"Model {status['model']} is deployed.")
    if canary := status["canary"]:
        print(f"Model {canary['model']} is a canary on {', '.join(canary['robots'])}.")
    for robot in status["robots"]:
        if robot["problem"] and robot["model"] != robot["released"] and not robot["revoked"]:
            print(sanitize_text("{name} is not on model {released}: {problem}".format(**robot)))


def report_candidate(
    status: Status, model_id: int, promote: bool, as_json: bool, **json_fields: object
) -> int:
    """Print the models after `model_id` was added. Return the exit status: 1 if the gate stops `promote`."""
    print_models(status, as_json, **json_fields)
    if _get_model(status, model_id)["verdict"] != "failed":
        if not as_json and status["model"] != model_id:
            print(f"To deploy the new model, run `fal models promote {model_id}`.")
    elif promote:
        print(f"Model {model_id} failed the gate, so it is not deployed.", file=sys.stderr)
        return GATE_FAILED_STATUS
    return 0


def print_model(status: Status, model_id: int, description: list[str], as_json: bool) -> None:
    """Print the lines of `description`, and the gate's verdict on model `model_id`, overall and per class."""
    model = _get_model(status, model_id)
    if as_json:
        print(json.dumps(model))
        return
    summary = "Training labels in this fleet: {labels}. Gate: {verdict}: {reason}.".format(**model)
    print(*map(sanitize_text, [*description, summary]), sep="\n")
    if (gate := model["gate"]) and gate["overall"]:
        columns: Columns = {
            "class": lambda row: row["name"],
            f"model {gate['against']}": lambda row: f"{row['before']:.3f}",
            f"model {model_id}": lambda row: f"{row['after']:.3f}",
            "noise": lambda row: f"{row['noise']:.3f}",
            "gate": lambda row: row["verdict"],
        }
        changes = [(status["measure"], gate["overall"]), *gate["by_class"].items()]
        print_table(columns, [change | {"name": name} for name, change in changes])


def _get_model(status: Status, model_id: int) -> Row:
    return next(model for model in status["models"] if model["id"] == model_id)


def _rename_score_column(columns: Columns, status: Status) -> Columns:
    """Replace the header `score` with the name of the fleet's metric."""
    return {status["measure"] if name == "score" else name: getter for name, getter in columns.items()}
