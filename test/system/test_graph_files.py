"""The SROS2 policies and the RViz view, against the graph of a running fleet."""

from fnmatch import fnmatchcase
from xml.etree import ElementTree

from rclpy.expand_topic_name import expand_topic_name
from sensor_msgs.msg import Image

from fal_core.config.files import read_yaml
from support.paths import ROOT
from support.waiting import wait_until

OPTIONAL_NAMES = {"/clock", "/amr1/detections*", "/amr1/doctor/*"}  # sim time, vision_msgs, `fal doctor`


def iter_allowed_rules(policy):
    """Yield (permission, pattern) pairs, with names expanded as SROS2 does."""
    for profile in ElementTree.parse(ROOT / "deploy/sros2" / policy).iter("profile"):
        for rule in profile:
            for name in rule:
                expanded = expand_topic_name(
                    name.text.replace("*", "STAR"), profile.get("node"), profile.get("ns")
                )
                yield from ((permission, expanded.replace("STAR", "*")) for permission in rule.attrib)


def get_used_names(node, namespace):
    listers = {
        "publish": node.get_publisher_names_and_types_by_node,
        "subscribe": node.get_subscriber_names_and_types_by_node,
        "reply": node.get_service_names_and_types_by_node,
        "request": node.get_client_names_and_types_by_node,
    }
    names = [
        name for name, node_namespace in node.get_node_names_and_namespaces() if node_namespace == namespace
    ]
    return {
        (permission, topic)
        for name in names
        for permission, list_names in listers.items()
        for topic, _ in list_names(name, namespace)
    }


def matches_rule(use, rule):
    return use[0] == rule[0] and fnmatchcase(use[1], rule[1])


def test_sros2_policies_and_rviz_topics_match_running_graph(harness):
    harness.configure()
    harness.create_camera("amr1", message_type=Image)
    harness.start_cloud()
    harness.start_robot("amr1")
    wait_until(lambda: harness.get_robot("amr1")["on_graph"])
    for policy, namespace in (("cloud.xml", "/fleet"), ("robot.xml", "/amr1")):
        rules = set(iter_allowed_rules(policy))

        def is_all_used(rules=rules, namespace=namespace):
            uses = get_used_names(harness.node, namespace)
            return all(
                rule[1] in OPTIONAL_NAMES or any(matches_rule(use, rule) for use in uses) for rule in rules
            )

        wait_until(is_all_used)
        assert not [
            use
            for use in get_used_names(harness.node, namespace)
            if not any(matches_rule(use, rule) for rule in rules)
        ]

    for display in read_yaml(ROOT / "config/robot.rviz")["Visualization Manager"]["Displays"]:
        (publisher,) = harness.node.get_publishers_info_by_topic(f"/amr1/{display['Topic']['Value']}")
        assert publisher.topic_type == "sensor_msgs/msg/Image"
