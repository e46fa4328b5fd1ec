"""Reads StableHLO in the forms that it is saved in: text, bytecode and `jax.export` artifacts."""

import re
from dataclasses import replace
from enum import StrEnum
from typing import Any

import jax
from jax.extend import mlir as jax_mlir
from jax.extend.mlir import ir
from jax.interpreters import mlir

from shardwright.errors import InputError
from shardwright.files import PathLike, decode_text, read_bytes
from shardwright.frontends.locations import LocationReader
from shardwright.frontends.mlir_module import read_module
from shardwright.ir.program import Program


class Foreign(StrEnum):
    TENSORFLOW = "TensorFlow's dialect"
    SHARD = "the shard dialect"


# An op's name, or the start of one, outside a comment.
_MARKS = {
    Foreign.TENSORFLOW: ("tf_device.", "tf_executor.", "tf.XlaSharding"),
    Foreign.SHARD: ("shard.grid", "shard.shard", "tosa.", "linalg."),
}
_BYTECODE_MARK = b"ML\xefR"
_FIRST_LINE = re.compile(
    r'^[ \t]*([#!][\w.]+ *=|"?(builtin\.)?module\b|"?func(\.func\b| +@| +private)'
    r'|sdy\.mesh|"?shard\.grid)',
    re.M,
)


def source_name(path: PathLike) -> str:
    return "<stdin>" if path == "-" else str(path)


def is_binary(data: bytes) -> bool:
    return _BYTECODE_MARK in data


def read_file(path: PathLike) -> Program:
    return read_data(read_bytes(path), source_name(path))


def read_data(data: bytes, source: str) -> Program:
    if is_binary(data):
        return _read_binary(data, source)
    return read_stablehlo(decode_text(data, source), source)


def without_banner(text: str) -> str:
    """Whatever a compiler printed above the module goes, but its lines still count."""
    start = _FIRST_LINE.search(text)
    return "\n" * text.count("\n", 0, start.start()) + text[start.start() :] if start else text


def read_stablehlo(text: str, source: str) -> Program:
    if not _FIRST_LINE.search(text):
        hint = ": this is HLO. Save `lowered.as_text()`" if "HloModule" in text else ""
        raise InputError(f"{source}: no StableHLO module or function found{hint}")
    if dialect := foreign_dialect(text):
        commands = "identify" if dialect is Foreign.TENSORFLOW else "propagate and partition"
        raise InputError(
            f"{source}: it is in {dialect}, not StableHLO, so only {commands} can take it"
        )
    text = without_banner(text)
    with mlir.make_ir_context(), ir.Location.unknown():
        try:
            module = ir.Module.parse(text)
        except ir.MLIRError as error:
            raise parse_error(error, text, source) from None
        program = read_module(module, source, text=text)
    return _name_file(program)


def foreign_dialect(text: str) -> Foreign | None:
    for dialect, marks in _MARKS.items():
        starts = (rf'(?<![^\s={{])"?{re.escape(mark)}' for mark in marks if mark in text)
        for found in (found for start in starts for found in re.finditer(start, text)):
            if "//" not in text[text.rfind("\n", 0, found.start()) + 1 : found.start()]:
                return dialect
    return None


def parse_error(error: Any, text: str, source: str) -> InputError:
    diagnostic = error.error_diagnostics[0]
    place = re.search(r'"-":(\d+):(\d+)', str(diagnostic.location))
    where = f"{source}:{place[1]}:{place[2]}" if place else source
    if not place and (origin := LocationReader().read(diagnostic.location, None)).file:
        where = f"{source}: {origin}"
    at_end = place and int(place[1]) > text.rstrip().count("\n")
    hint = ""
    if "is unknown" in diagnostic.message or "not found for custom op" in diagnostic.message:
        hint = ". If the op is right, print it in generic form, with --mlir-print-op-generic"
    elif at_end or "alias was never defined" in diagnostic.message:
        hint = " (the file seems to be truncated)"
    return InputError(f"{where}: {diagnostic.message[:300]}{hint}")


def _name_file(program: Program) -> Program:
    """Ops with no location of their own have their line in the text, which MLIR calls `-`."""
    for op in program.body.walk():
        if op.location.file == "-":
            op.location = replace(op.location, file=program.source)
    return program


def _read_binary(data: bytes, source: str) -> Program:
    with mlir.make_ir_context() as context, ir.Location.unknown():
        try:
            if not data.startswith(_BYTECODE_MARK):
                data = jax.export.deserialize(bytearray(data)).mlir_module_serialized
            module = ir.Module.parse(data)
            if any(op.operation.name.startswith("vhlo.") for op in module.body.operations):
                module = jax_mlir.deserialize_portable_artifact(data, context)
        except Exception as error:  # flatbuffers and jaxlib raise many kinds on damaged bytes
            cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
            raise InputError(
                f"{source}: the bytecode is truncated, damaged or from a newer JAX: {cause[0]}"
            ) from None
        return read_module(module, source)
