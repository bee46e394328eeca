"""Reading YAML that users wrote."""

from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import Composer
from ruamel.yaml.events import AliasEvent

MAX_YAML_BYTES = 2**20
_MAX_ALIASES = 16  # each can multiply what the last stands for, and forty stand for terabytes


class _FewAliases(Composer):
    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.parser.check_event(AliasEvent)
        if self.aliases > _MAX_ALIASES:
            raise YAMLError(f"it has more than {_MAX_ALIASES} aliases (*name); write their values out")
        return super().compose_node(parent, index)


def parse_yaml(text: str | bytes, typ: str) -> Any:
    """`typ` is ruamel's: "safe" is YAML 1.2, as DVC reads it, and "base" keeps every value text."""
    yaml = YAML(typ=typ, pure=True)
    yaml.Composer = _FewAliases
    return yaml.load(text)
