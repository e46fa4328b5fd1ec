"""TensorFlow's choice of shardings for a `tf_device.cluster_func`, and what it overlooks.

The first of these decides: a partitioned op outside the function, an annotation inside, an alias,
and the default. If the outcome cannot run as SPMD, all is done again without looking inside.
"""

import contextlib
from collections.abc import Iterator
from functools import partial

from shardwright.errors import InputError
from shardwright.ir.module import Function, Module, symbol
from shardwright.ir.program import Op
from shardwright.ir.types import ValueId
from shardwright.mesh.boundary import decided_by, passed_over, share_by_alias
from shardwright.mesh.tensorflow_reach import (
    Rules,
    decoded,
    newest,
    on_core,
    reach_of,
    shown,
    string,
)
from shardwright.mesh.walks import Hit, Walker
from shardwright.placement.boundary import CLUSTER, SPMD, Computation, Decision, End
from shardwright.placement.notations.tiling import Kind

_CORES = "num_cores_per_replica"
_INPUT, _OUTPUT = "tf.TPUPartitionedInput", "tf.TPUPartitionedOutput"


def identify_clusters(module: Module, rules: Rules) -> list[Computation]:
    """In the order of the text."""
    walker = Walker(module)
    return [
        _Cluster(module, walker, op, rules).identify() for op in module.walk() if op.name == CLUSTER
    ]


def _same(first: bytes, second: bytes) -> bool:
    one, other = decoded(first), decoded(second)
    return first == second or bool(
        one and other and (one.means(other) or shown(first) == shown(second))
    )


def _callee(module: Module, op: Op) -> Function:
    name = symbol(op.signature.attributes.get("func", ""))
    if name not in module.functions:
        raise InputError(
            f"{op.location}: {CLUSTER} needs `func` to name a function with a body, got {name!r}"
        )
    body = module.functions[name].body
    if len(op.operands) != len(body.arguments) or len(op.results) > len(body.ops[-1].operands):
        raise InputError(
            f"{op.location}: {CLUSTER} has {len(op.operands)} operands and {len(op.results)} "
            f"results, but {name} takes {len(body.arguments)} and gives "
            f"{len(body.ops[-1].operands)}"
        )
    return module.functions[name]


class _Cluster:
    def __init__(self, module: Module, walker: Walker, op: Op, rules: Rules) -> None:
        self._walker, self._op, self._rules = walker, op, rules
        if _CORES not in op.signature.attributes and rules is not Rules.OF_2021:
            raise InputError(
                f"{op.location}: {CLUSTER} requires attribute '{_CORES}'. "
                "A program from before that was needed takes --rules 2021"
            )
        self._cores = op.signature.number(_CORES)
        if self._cores < 1 and rules is not Rules.OF_2021:
            raise InputError(f"{op.location}: {_CORES} must be positive, got {self._cores}")
        self._function = function = _callee(module, op)
        self._count = len(op.operands)  # of the inputs, which come first in each list of ends
        self._inside = (
            *function.body.arguments,
            *function.body.ops[-1].operands[: len(op.results)],
        )
        self._types = [module.types[value] for value in self._inside]
        walks = [walker.forward] * self._count + [walker.backward] * len(op.results)
        self._own, self._deep = (
            [
                partial(walk, value, reach_of(each, module, self._cores))
                for walk, value in zip(walks, self._inside)
            ]
            for each in (Rules.TODAY if rules is Rules.FULL else rules, Rules.FULL)
        )

    def identify(self) -> Computation:
        op = self._op
        spmd = op.signature.attributes.get(SPMD) == "true"
        looks_inside = not (spmd and self._rules is Rules.OF_2021)
        ends, warnings = self._decide(spmd, looks_inside), []
        cause = None if self._rules is Rules.OF_2021 else next(self._obstacles(ends, spmd), None)
        if cause:
            warnings.append(
                f"{op.location}: {cause}, so TensorFlow falls back from SPMD to MPMD, and drops "
                f"the annotations inside {self._function.name}"
            )
            spmd = looks_inside = False
            ends = self._decide(spmd, looks_inside)
        for number, end in enumerate(ends):
            warnings += self._doubts(number, end, looks_inside)
        inputs, outputs = ends[: self._count], ends[self._count :]
        unique = list(dict.fromkeys(warnings))
        return Computation(
            self._function.name, op.location, inputs, outputs, spmd, bool(cause), unique
        )

    def _decide(self, spmd: bool, looks_inside: bool) -> list[End]:
        found = []
        for number in range(len(self._inside)):
            hits = self._outside(number, self._rules) or (
                self._within(number) if looks_inside else []
            )
            found.append(decided_by(hits[0]) if hits else None)
        inputs, outputs = found[: self._count], found[self._count :]
        for argument, result in self._aliases() if self._rules is Rules.TODAY else ():
            self._refuse_two_sources(argument, inputs[argument], result, outputs[result])
        for argument, result in share_by_alias(self._aliases(), inputs, outputs):
            given, taken = inputs[argument], outputs[result]
            assert given and taken
            raise InputError(
                f"{self._op.location}: input {argument} is aliased to output {result}, but their "
                f"shardings don't match, or are spelled differently: {shown(given.sharding)} from "
                f"{given.reason}, and {shown(taken.sharding)} from {taken.reason}"
            )
        fallback = Decision(
            b"" if spmd else on_core(0), f"the default {'with' if spmd else 'without'} SPMD"
        )
        names = [
            *(f"input {i}" for i in range(len(inputs))),
            *(f"output {i}" for i in range(len(outputs))),
        ]
        decisions = [decision or fallback for decision in inputs + outputs]
        return [End(*end, shown(end[2].sharding)) for end in zip(names, self._types, decisions)]

    def _refuse_two_sources(
        self, argument: int, given: Decision | None, result: int, taken: Decision | None
    ) -> None:
        """TensorFlow compares a partitioned op by its identity, and not by its sharding."""
        if given and taken and given.sharding == taken.sharding:
            ops = {given.path[-1], taken.path[-1]}
            if len(ops) > 1 and any(op.name.startswith((_INPUT, _OUTPUT)) for op in ops):
                raise InputError(
                    f"{self._op.location}: input {argument} is aliased to output {result}, and "
                    f"TensorFlow refuses their equal shardings because one is from {given.reason} "
                    f"and the other from {taken.reason}. --rules full takes them"
                )

    def _aliases(self) -> list[tuple[int, int]]:
        marks = self._function.on_arguments if self._rules is not Rules.OF_2021 else ()
        texts = (attributes.get("tf.aliasing_output", "").partition(" ")[0] for attributes in marks)
        pairs = [(number, int(text)) for number, text in enumerate(texts) if text.isdigit()]
        return [pair for pair in pairs if pair[1] < len(self._op.results)]

    def _within(self, number: int) -> list[Hit]:
        """Only the first, except under the full rules, where TensorFlow's come first if sound."""
        first = next(self._own[number](), None)
        if self._rules is not Rules.FULL:
            return [first] if first else []
        return sorted(
            self._deep[number](), key=lambda hit: not first or hit.path[-1] is not first.path[-1]
        )

    def _outside(self, number: int, rules: Rules) -> list[Hit]:
        suffixes = {Rules.OF_2021: [""], Rules.TODAY: ["V2"], Rules.FULL: ["V2", ""]}[rules]
        op, producer, paths = self._op, self._walker.producer, []

        def fed_by(value: ValueId, *passed: Op) -> None:
            source = producer.get(value)
            if source and source.name == "tf.ReadVariableOp" and not passed and source.operands:
                fed_by(source.operands[0], source)
            elif source and source.name.removeprefix(_INPUT) in suffixes:
                paths.append((*passed, source))

        if number < self._count:
            fed_by(op.operands[number])
        else:
            uses = self._walker.uses.get(op.results[number - self._count], [])
            for user, _ in uses if len(uses) == 1 or rules is Rules.FULL else ():
                if user.name.removeprefix(_OUTPUT) in suffixes:
                    paths.append((user,))
                elif user.name == "tf.AssignVariableOp":
                    fed_by(user.operands[0], user)
        hits = (
            Hit(
                string(path[-1], "_XlaSharding") if rules is Rules.OF_2021 else newest(path[-1]),
                path,
            )
            for path in paths
            if rules is Rules.FULL or string(path[-1], "_XlaSharding") is not None
        )
        return [hit for hit in hits if hit.sharding is not None]

    def _obstacles(self, ends: list[End], spmd: bool) -> Iterator[str]:
        """Why the shardings cannot run as SPMD. Only the first counts."""
        tilings = [(end, decoded(end.decision.sharding)) for end in ends]
        for end, tiling in tilings:
            if spmd and tiling and tiling.kind is Kind.MAXIMAL:
                yield f"{end.name} gets {end.text} from {end.decision.reason}"
        for end, tiling in tilings:
            if tiling and end.type.is_tensor and (tiling.rank or 0) > end.type.rank:
                cause = (
                    f"{end.name} has rank {end.type.rank}, but {end.decision.reason} tiles "
                    f"{tiling.rank} dims"
                )
                if end.decision.path[-1].name.startswith((_INPUT, _OUTPUT)):
                    raise InputError(f"{end.decision.path[-1].location}: {cause}")
                yield cause

    def _doubts(self, number: int, end: End, looked_inside: bool) -> Iterator[str]:
        place = (end.decision.path or [self._op])[-1].location
        tiling = decoded(end.decision.sharding)
        if tiling is None:
            yield (
                f"{place}: {end.name} gets {end.decision.sharding!r}, which is not a sharding, "
                "and is copied as it is"
            )
        elif problem := tiling.problem(end.type.rank if end.type.is_tensor else None):
            yield f"{place}: {end.name} gets {end.text}, but {problem}"
        elif 0 < self._cores < tiling.device_count:
            yield f"{place}: {end.name} gets {end.text}, but {_CORES} is {self._cores}"
        deep = [*self._outside(number, Rules.FULL), *self._deep[number]()]
        rivals = self._outside(number, self._rules)
        if looked_inside and not rivals:
            rivals = deep if self._rules is Rules.FULL else self._reached(number)
        yield from passed_over(
            end, rivals if rivals and rivals[0].sharding is not None else [], deep, shown, _same
        )

    def _reached(self, number: int) -> list[Hit]:
        """Past its first hit, TensorFlow does not go, so what is wrong there is no error."""
        hits = []
        with contextlib.suppress(InputError):
            for hit in self._own[number]():
                hits.append(hit)
        return hits
