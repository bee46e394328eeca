"""How to select: one set of settings for `params.yaml`'s `select`, the command line and Python."""

import os
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field
from ruamel.yaml import YAMLError

from talisman.support.errors import TalismanError
from talisman.support.sections import Count, Section
from talisman.support.yaml_text import parse_yaml

DUPLICATE_THRESHOLD = 0.8


class SelectionConfig(Section):
    """The settings templates say what each does."""

    budget: Count = 100
    eta: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1.0
    grow_query: bool = True
    duplicate_threshold: Annotated[float, Field(gt=0, le=1)] | None = DUPLICATE_THRESHOLD
    caps: dict[str, Count] = {}
    min_similarity: Annotated[float, Field(ge=-1, le=1)] | None = None
    words: bool = (
        False  # so a workspace that lacks the setting stays as it is; new ones get `words_by_default`
    )
    prefer_misses: bool | None = None  # None: where the model is given as predictions, which cost nothing
    matcher: str | None = None  # None: the one that suits the encoder

    @classmethod
    def from_options(cls, options: Sequence[str]) -> Self:
        """From `NAME=VALUE` texts, whose values are written as in `params.yaml`."""
        try:
            pairs = (option.partition("=") for option in options)
            return cls.checked(
                {name.strip(): parse_yaml(value, "safe") for name, _, value in pairs}, "--select"
            )
        except YAMLError as error:
            raise TalismanError(
                f"--select takes NAME=VALUE, as in `caps={{video: 2}}`, not {options}."
            ) from error


def words_by_default() -> bool:
    """Whether a new workspace or folder searches with words too. They need a large download."""
    return os.environ.get("TALISMAN_WORDS", "1").lower() not in ("0", "false", "no", "off")
