"""A study's `params.yaml`. The template's comments say what each setting does."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from talisman.support.sections import Count, Section
from talisman.workspace.settings import Names, Settings, distinct_entries


class Round(Section):
    n: Count
    prev: str

    @classmethod
    def number(cls, n: int) -> Self:
        return cls(n=n, prev="../r0" if n == 1 else f"r{n - 1}")


class Split(Section):
    common_objects: Count = 60
    rare_objects: Annotated[int, Field(ge=0)] = 10
    query_objects: Count = 5
    min_images: Annotated[int, Field(ge=0)] = 180
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2


class StudySettings(Settings):
    dataset: str
    targets: Annotated[Names, Field(min_length=1)]
    seeds: Annotated[
        list[Annotated[int, Field(ge=0, lt=2**31, strict=True)]],
        Field(min_length=1),
        AfterValidator(distinct_entries),
    ] = [0]
    strategies: Annotated[Names, Field(min_length=1)]
    rounds: Annotated[list[Round], Field(min_length=1)]
    split: Split = Split()

    @model_validator(mode="after")
    def _rounds_follow_each_other(self) -> Self:
        for n, listed in enumerate(self.rounds, start=1):
            if listed != (right := Round.number(n)):
                raise ValueError(f"entry {n} of `rounds` must be {{n: {n}, prev: {right.prev}}}")
        return self
