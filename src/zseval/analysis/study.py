"""The shape of a study: cells that have names, and the effects that are made of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Strategy(NamedTuple):
    name: str
    format: str
    rule: str
    meaning: str


@dataclass(frozen=True, kw_only=True)
class Effect:
    name: str
    sums: tuple[Mapping[str, int], ...]  # signs by strategy; of several sums, the smallest counts
    title: str
    # Its sentence: the subject, and what that does under each verdict.
    subject: str
    helps: str = "helps"
    hurts: str = "hurts"
    topic: str = ""  # in place of the subject, where no verdict is clear


@dataclass(frozen=True)
class Study:
    strategies: tuple[Strategy, ...]
    effects: tuple[Effect, ...]
    credit: str

    def strategy_of(self, format: str, rule: str) -> str | None:
        return next((s.name for s in self.strategies if (s.format, s.rule) == (format, rule)), None)

    def effect(self, name: str) -> Effect:
        return next(effect for effect in self.effects if effect.name == name)

    @property
    def legend(self) -> str:
        return (
            ", ".join(f"{s.name} {s.meaning} ({s.format}:{s.rule})" for s in self.strategies) + "."
        )
