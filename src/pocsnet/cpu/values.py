"""Values from a CPU file, each with its place there for messages."""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NoReturn

from pocsnet.errors import InputError


def hint(word: str, known: Collection[str]) -> str:
    near = get_close_matches(word[:100], known, n=5, cutoff=0.5)
    return f" (did you mean {' or '.join(map(repr, near))}?)" if near else ""


@dataclass(slots=True)
class Value:
    value: Any
    place: str

    def refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self.place.rstrip(':. ')}: {cause}")

    def expect(self, kind: type, description: str) -> Any:
        if self.value is None:
            self.refuse(f"missing; expected {description}")
        if type(self.value) is not kind:
            self.refuse(f"expected {description}, found {self.value!r:.60}")
        return self.value

    def integer(self, least: int, most: int) -> int:
        if not least <= self.expect(int, "a whole number") <= most:
            self.refuse(f"must be from {least} to {most}")
        return self.value

    def text(self) -> str:
        return self.expect(str, "a string")

    def flag(self) -> bool:
        return self.expect(bool, "true or false")

    def lines(self) -> list[str]:
        lines = [line.strip() for line in self.text().splitlines() if line.strip()]
        return lines or self.refuse("lists no form")

    def choice(self, known: Collection[str], what: str) -> str:
        if self.text() not in known:
            self.refuse(f"unknown {what} {self.value!r:.60}{hint(self.value, known)}")
        return self.value

    def items(self) -> list["Value"]:
        place, values = self.place.rstrip("."), self.expect(list, "a list")
        return [Value(value, f"{place}[{number}].") for number, value in enumerate(values, 1)]

    def entries(self, keys: Collection[str] | None = None, what: str = "key") -> dict[str, "Value"]:
        for key in self.expect(dict, "a table"):
            if keys is not None and key not in keys:
                self.refuse(f"unknown {what} {key!r:.60}{hint(key, keys)}")
        return {key: Value(value, f"{self.place}{key}.") for key, value in self.value.items()}

    def get(self, key: str, default: object = None) -> "Value":
        return Value(self.expect(dict, "a table").get(key, default), f"{self.place}{key}.")
