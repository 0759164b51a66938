import re

import pytest

from fal_core.config.files import (
    patch_config_text,
    read_config,
    read_yaml,
    render_config_reference,
    validate_config,
    write_config,
)
from fal_core.config.schema import CloudConnectionConfig, FleetConfig, RobotConfig, ScheduleConfig
from fal_core.errors import InputError
from support.paths import ROOT

CANONICAL = "rounds:\n  budget: 7\nrobot:\n  cameras: [/front]\n"


def read_content(tmp_path, content, schema=FleetConfig):
    path = tmp_path / "fal.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(schema, path)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL.replace("\n", "\r\n"),
        CANONICAL.encode("utf-8-sig"),
        CANONICAL.encode("utf-16"),
        CANONICAL.replace("7", '"7"  # a week'),
        CANONICAL.replace("7", "07"),
        CANONICAL.replace("[/front]", "/front"),
        CANONICAL + "gate:\n",
    ],
)
def test_file_variants_parse_like_the_canonical_file(tmp_path, content):
    assert read_content(tmp_path, content) == read_content(tmp_path, CANONICAL)
    assert read_content(tmp_path, CANONICAL).rounds.budget == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("rounds:\n  budgte: 7", "unknown key 'rounds.budgte'; did you mean 'rounds.budget'?"),
        ("budget: 7", "unknown key 'budget'; did you mean 'rounds.budget'?"),
        ("rounds:\n  budget: 0", "rounds.budget: Input should be greater than or equal to 1 (got 0)"),
        ("rounds:\n  budget: 7\n  budget: 8", "line 3, is not valid YAML: a key is given twice"),
        ("rounds:\n\tbudget: 7", "line 2, is not valid YAML"),
        ("rounds:\n  interval: .nan", "rounds.interval: Input should be a finite number"),
        ("rounds:\n  budget: true", "rounds.budget"),
        ("training:\n  max_minutes: 0", "training.max_minutes: Input should be greater than 0 (got 0)"),
        ("training:\n  max_minutes:\N{NO-BREAK SPACE}5", "not no-break spaces"),
        ("just words", "the file must hold lines of the form 'key: value'"),
        ("robot:\n  cameras: [/front cam]", "robot.cameras.0: a ROS topic name"),
        (
            "server:\n  host: 0.0.0.0",
            "listening on 0.0.0.0 needs tls_certificate and tls_key, or behind_proxy",
        ),
        (b"# caf\xe9", "save it as UTF-8"),
    ],
)
def test_invalid_file_gives_one_line_error_with_cause(tmp_path, content, message):
    with pytest.raises(InputError) as error:
        read_content(tmp_path, content)
    assert message in str(error.value)
    assert "fal.yaml" in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("line", ["token: SECRET!", "key: SECRET", "token: [SECRET", "tokn: SECRET"])
def test_errors_never_quote_a_secret(tmp_path, line):
    with pytest.raises(InputError) as error:
        read_content(tmp_path, f"name: a\ncloud:\n  {line}\n", RobotConfig)
    assert "SECRET" not in str(error.value)


def test_plain_http_to_remote_host_requires_opt_in():
    connection = {"url": "http://cloud.example", "public_key": "0" * 64, "key": "0" * 64, "token": "t"}
    with pytest.raises(InputError, match="unencrypted"):
        validate_config(CloudConnectionConfig, connection, "file")
    assert validate_config(CloudConnectionConfig, connection | {"plain_http": True}, "file").plain_http


def test_written_config_round_trips(tmp_path):
    config = read_content(
        tmp_path, CANONICAL + "server: {tls_key: clé.pem, tls_certificate: 'a: b'}\ngate: {max_drop: 1e-7}"
    )
    write_config(tmp_path / "copy.yaml", config)
    assert read_config(FleetConfig, tmp_path / "copy.yaml") == config


@pytest.mark.parametrize(
    ("keys", "expected_steps"),
    [
        ({}, [None, None]),
        ({"max_minutes": 5}, [None, None]),
        ({"epochs": 6, "min_steps": 150}, [150, 751]),
        ({"epochs": 2}, [150, 251]),
        ({"min_steps": 10}, [12, 751]),
    ],
)
def test_either_length_key_gives_fixed_step_count(keys, expected_steps):
    schedule = ScheduleConfig(**keys)
    assert [schedule.compute_step_count(frame_count, 8) for frame_count in (16, 1001)] == expected_steps


def test_commented_defaults_can_be_patched_and_uncommented(tmp_path):
    write_config(path := tmp_path / "new.yaml", FleetConfig(strategy="smartl"), comment_out_defaults=True)
    assert {name: keys for name, keys in read_yaml(path).items() if keys} == {"strategy": {"name": "smartl"}}
    original = path.read_text()
    patched = patch_config_text(path.read_bytes(), "rounds", {"automatic": False})
    patched = patch_config_text(patched, "rounds", {"budget": 7}).decode()
    assert patched == original.replace("#automatic: true", "automatic: false", 1).replace(
        "#budget: 50", "budget: 7"
    )
    expected = FleetConfig(strategy="smartl", rounds={"automatic": False, "budget": 7})
    assert read_content(tmp_path, re.sub("#(?! )", "", patched)) == expected


def test_config_reference_in_docs_is_current():
    page = (ROOT / "docs/reference/config.md").read_text()
    assert render_config_reference(FleetConfig) in page
    assert render_config_reference(CloudConnectionConfig, "cloud.") in page
