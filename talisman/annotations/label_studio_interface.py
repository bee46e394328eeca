"""A Label Studio project's labelling interface: what its tasks and pre-labels must be called to show."""

import re
from collections.abc import Collection, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from defusedxml.ElementTree import fromstring

from talisman.annotations.handout import Handout
from talisman.support.errors import TalismanError

HINT_KEY, HINT_PICTURE_KEY = "talisman_hint", "talisman_hint_picture"
_NEW = """<View>
  <Image name="image" value="$image" zoomControl="true"/>
  <RectangleLabels name="label" toName="image"/>
</View>"""
_VARIABLE = re.compile(r"\$([\w.-]*\w)")


class Interface:
    """By default that of a new project, with no classes yet."""

    @classmethod
    def new(cls, handout: Handout) -> "Interface":
        """One that offers the handout's classes, and shows its hints below the image."""
        interface = cls()
        interface.offer(handout.classes)
        if handout.picks:
            hint = SubElement(interface._view, "View", style="max-width: 480px")
            SubElement(hint, "Text", name=HINT_KEY, value=f"${HINT_KEY}")
            SubElement(hint, "Image", name=HINT_PICTURE_KEY, value=f"${HINT_PICTURE_KEY}")
        return interface

    def __init__(self, config: str | None = None) -> None:
        self._view = fromstring(config or _NEW)
        for image in self._tags("Image"):
            self._name = image.get("name", "")
            self._rectangle = next(iter(self._tags("Rectangle", self._name)), None)
            self._controls = self._tags("RectangleLabels", self._name)
            self._controls += self._tags("Labels", self._name) if self._rectangle is not None else []
            if self._controls and (key := _VARIABLE.fullmatch(image.get("value", "").strip())):
                self._key = key[1]
                return
        raise TalismanError(
            "The Label Studio project has no <Image> with <RectangleLabels>, or with <Rectangle> and <Labels>. "
            "Name another in `nightly.label_studio_project`."
        )

    def _tags(self, kind: str, to_name: str | None = None) -> list[Element]:
        tags = (tag for tag in self._view.iter() if tag.tag.lower() == kind.lower())
        return [tag for tag in tags if to_name is None or to_name in tag.get("toName", "").split(",")]

    def _choices(self) -> list[tuple[Element, Element]]:
        return [(control, label) for control in self._controls for label in control.iter("Label")]

    def _choice_for(self, name: str) -> tuple[Element, Element] | None:
        for spell in (str, str.casefold):
            for control, label in self._choices():
                if spell(name) in (spell(label.get("alias", "")), spell(label.get("value", ""))):
                    return control, label
        return None

    @property
    def config(self) -> str:
        """As XML."""
        indent(self._view)
        return tostring(self._view, "unicode") + "\n"

    def offer(self, classes: Sequence[str]) -> bool:
        """Add the classes that it lacks. True if there were any."""
        offered = {name.casefold() for _, label in self._choices() for name in _names_of(label)}
        missing = [name for name in classes if name.casefold() not in offered]
        for name in missing:
            # In a value, `$word` stands for a task's data. The alias is what annotations then carry.
            shown = {"value": name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}"), "alias": name}
            SubElement(self._controls[0], "Label", shown if "$" in name else {"value": name})
        return bool(missing)

    def classes(self, known: Collection[str]) -> dict[str, str]:
        """What annotations carry -> the class. That is the same, unless it is an alias of a known class."""
        folded = {name.casefold() for name in known}
        spellings = (_names_of(label) for _, label in self._choices())
        return {
            names[0]: next((name for name in names if name.casefold() in folded), names[0])
            for names in spellings
            if names
        }

    def data(self, picture: str) -> dict[str, Any]:
        """A task's data. The server refuses a task that lacks any key that the interface shows."""
        shown = (tag.get("value", "") for tag in self._view.iter() if tag.get("name"))
        data: dict[str, Any] = {}
        for key, value in [
            *((key, "") for text in shown for key in _VARIABLE.findall(text)),
            (self._key, picture),
        ]:
            *outer, inner = key.split(".")
            place = data
            for part in outer:
                place = place.setdefault(part, {})
            place[inner] = value
        return data

    def results(self, name: str, value: dict[str, float], region_id: str) -> list[dict[str, Any]]:
        """One box of an offered class. With separate tags for shape and class, that is two results."""
        choice = self._choice_for(name)
        assert choice, name
        control, label = choice
        kind, common = control.tag.lower(), {"id": region_id, "to_name": self._name}
        named = {
            "from_name": control.get("name"),
            "type": kind,
            "value": {**value, kind: _names_of(label)[:1]},
        }
        if kind == "labels" and self._rectangle is not None:
            shape = {"from_name": self._rectangle.get("name"), "type": "rectangle", "value": value}
            return [{**common, **shape}, {**common, **named}]
        return [{**common, **named}]


def _names_of(label: Element) -> list[str]:
    """The first is the one that annotations carry."""
    return [name for name in (label.get("alias"), label.get("value")) if name]
