"""Reads the sharding attributes of a StableHLO module, and refuses those that are unsound."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from shardwright.errors import InputError
from shardwright.ir.types import Location, TensorType
from shardwright.placement.notations import hlo_text, op_sharding, sdy
from shardwright.placement.notations.annotations import with_open_dims
from shardwright.placement.notations.tiling import Kind

ANNOTATIONS = ("sdy.sharding", "mhlo.sharding")


class AnnotationReader:
    """`resolve` writes meshes into sdy's text. jaxlib has verified sdy, but no `mhlo.sharding`."""

    def __init__(self, source: str, text: str, resolve: Callable[[str], str]) -> None:
        self._source, self._text, self._resolve = source, text, resolve
        self._known: dict[object, list[str]] = {}

    def on_value(self, attributes: Any, whole: TensorType, place: object) -> str | None:
        return self.on_values(attributes, [whole], place)[0]

    def on_values(
        self, attributes: Any, types: Sequence[TensorType], place: object
    ) -> Sequence[str | None]:
        """The annotation of each value, as `placement.notations.annotations` reads them."""
        key = next((key for key in ANNOTATIONS if key in attributes), None)
        if key is None:
            return [None] * len(types)
        config = str(attributes["backend_config"]) if "backend_config" in attributes else ""
        known = (attributes[key], config, *(whole.rank for whole in types))
        if known not in self._known:
            try:
                self._known[known] = self._read(key, attributes[key], types, config)
            except InputError as error:
                raise self._located(error, attributes[key], types, place) from None
        return self._known[known]

    def _read(
        self, key: str, attribute: Any, types: Sequence[TensorType], config: str
    ) -> list[str]:
        if key == "sdy.sharding":
            return (sdy.shardings_in(self._resolve(str(attribute))) * len(types))[: len(types)]
        if not hasattr(attribute, "value_bytes"):
            raise InputError("it must be a string")
        tiling = op_sharding.read_attribute(attribute.value_bytes)
        if any(whole.dtype.startswith("tuple<") for whole in types):
            return [""] * len(types)
        parts = tiling.parts if tiling.kind is Kind.TUPLE else [tiling] * len(types)
        if types and len(parts) != len(types):
            raise InputError(f"it is a tuple of {len(parts)}, for {len(types)} values")
        unspecified = re.search(r"unspecified_dims=\[(.*?)\]", config)
        open_dims = {int(d) for d in re.findall(r"\d+", unspecified[1] if unspecified else "")}
        for part, whole in zip(parts, types):
            if problem := part.problem(whole.rank):
                raise InputError(f"{hlo_text.write(part)} is wrong: {problem}")
        return [with_open_dims(hlo_text.write(part), part.open_dims | open_dims) for part in parts]

    def _located(
        self, error: InputError, attribute: Any, types: Sequence[TensorType], place: object
    ) -> InputError:
        """An op's own location may be a line of Python, so the text is searched as well."""
        line = place.line if isinstance(place, Location) and place.file == "-" else 0
        if not line:
            marks = [m.start() for m in re.finditer(re.escape(str(attribute)), self._text, re.I)]
            beside = f"{types[0].mlir()} {{" if types else ""
            typed = [at for at in marks if beside in self._text[max(0, at - 80) : at]]
            line = self._text.count("\n", 0, (typed or marks)[0]) + 1 if marks else 0
        where = f"{self._source}:{line}" if line else self._source
        is_text_line = isinstance(place, Location) and place.file == "-"
        what = ", ".join(map(str, types)) if isinstance(place, Location) else place
        at = f" at {place}" if isinstance(place, Location) and not is_text_line else ""
        return InputError(f"{where}: the sharding of {what}{at}: {error}")
