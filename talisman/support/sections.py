"""Settings as validated, typed objects, whose mistakes name the setting."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from talisman.support.errors import TalismanError, unknown

Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Section(BaseModel):
    """Settings that belong together. They never change, and an unknown one is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(str(unknown("setting", str(name), cls.model_fields)))
        return given

    @classmethod
    def checked(cls, values: Any, source: str | Path = "The options") -> Self:
        """`source` is where the values were written, for the message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            place = f" `{'.'.join(map(str, first['loc']))}`:" if first["loc"] else ""
            is_plain = first["type"] not in ("value_error", "missing") and not isinstance(
                first["input"], dict | list
            )
            problem = first["msg"].removeprefix("Value error, ").rstrip(".")
            given = f", not {first['input']!r}" if is_plain else ""
            raise TalismanError(f"{source}:{place} {problem}{given}.") from error
