"""A project's labeling config: the XML that defines its labeling interface."""

from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, SubElement, TreeBuilder, indent, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import XMLParser

from fal_core.annotations.labels import LabelKind
from fal_core.errors import InputError
from fal_core.utils.names import normalize_name
from fal_data.formats.base import ClassMap


class Control(NamedTuple):
    """The XML element with which a labeler creates one kind of label."""

    tag: str
    option_tag: str  # the child element that defines one class
    attributes: dict[str, str]  # set in a new config


CONTROLS: dict[LabelKind, Control] = {
    "boxes": Control("RectangleLabels", "Label", {}),
    "class": Control("Choices", "Choice", {"required": "true"}),
}


@dataclass(frozen=True)
class LabelingInterface:
    """A project's labeling config, and the names in it that tasks and results must use."""

    config: str
    class_names: list[str]  # by class id, as results store them
    control_name: str  # a result's `from_name`
    image_name: str  # a result's `to_name`
    image_key: str  # the key of the image URL in a task's `data`


def build_interface(kind: LabelKind, class_map: ClassMap, config: str = "") -> LabelingInterface:
    """Create a labeling config, or add the missing classes to the project's existing `config`.

    Label Studio rejects a config without a name that results use, so a renamed class keeps its old name as
    an alias. Raises InputError if `config` is malformed or has no control for `kind`.
    """
    root = _parse_config(config)
    original_xml = tostring(root)
    control_tag, option_tag, attributes = CONTROLS[kind]
    if not len(root):
        SubElement(root, "Image", name="image", value="$image", zoom="true", zoomControl="true")
        SubElement(root, control_tag, attributes, name="label", toName="image")
    image = root.find(".//Image")
    controls = [
        control
        for control in root.findall(f".//{control_tag}")
        if image is not None
        and control.get("toName") == image.get("name")
        and control.get("perRegion") != "true"
    ]
    if image is None or not controls or not image.get("value", "").startswith("$"):
        raise InputError(
            f"the project's labeling config needs an <Image> with <{control_tag}>; specify a new project"
        )
    control = max(
        controls, key=lambda element: sum(_find_class_id(option, class_map) is not None for option in element)
    )

    options = {
        _find_class_id(option, class_map): option for option in reversed(control.findall(f".//{option_tag}"))
    }
    for class_id, name in enumerate(class_map.classes):
        if class_id not in options:
            options[class_id] = SubElement(control, option_tag, value=name)
        option = options[class_id]
        if "$" in (value := option.get("value", "")) or normalize_name(value) != normalize_name(name):
            option.attrib.update(alias=_get_stored_name(option), value=_to_display_name(name))
    if tostring(root) != original_xml:
        indent(root)
        config = tostring(root, "unicode")
    names = [_get_stored_name(options[class_id]) for class_id in range(len(class_map.classes))]
    return LabelingInterface(
        config, names, control.get("name", ""), image.get("name", ""), image.attrib["value"][1:]
    )


def _parse_config(config: str) -> Element:
    parser = XMLParser(target=TreeBuilder(insert_comments=True))
    try:
        parser.feed(config.strip() or "<View/>")
        root: Element = parser.close()
    except (ParseError, DefusedXmlException) as error:
        raise InputError(f"the project's labeling config is not valid XML: {error}") from None
    return root


def _get_stored_name(option: Element) -> str:
    return option.get("alias") or option.get("value", "")


def _to_display_name(name: str) -> str:
    """Replace `$`, because Label Studio substitutes `$key` with a value from the task's data."""
    return name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")


def _find_class_id(option: Element, class_map: ClassMap) -> int | None:
    names = (option.get("value", ""), _get_stored_name(option))
    return next((class_map.resolve_id(name) for name in names if class_map.has_name(name)), None)
