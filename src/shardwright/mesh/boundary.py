"""What the boundaries of TensorFlow and of StableHLO have in common: aliases, and warnings."""

from collections.abc import Callable, Iterator, Sequence

from shardwright.ir.program import Op
from shardwright.mesh.walks import Hit
from shardwright.placement.boundary import Decision, End, title


def decided_by(hit: Hit) -> Decision | None:
    return None if hit.sharding is None else Decision(hit.sharding, title(hit.path[-1]), hit.path)


def share_by_alias(
    aliases: Sequence[tuple[int, int]],
    inputs: list[Decision | None],
    outputs: list[Decision | None],
) -> Iterator[tuple[int, int]]:
    """Gives each side of an alias that has no sharding the other's. Yields those that differ."""
    for argument, result in aliases:
        given, taken = inputs[argument], outputs[result]
        if given and taken and given.sharding != taken.sharding:
            yield argument, result
        elif given and not taken:
            outputs[result] = given._replace(
                reason=f"the alias of input {argument}, from {given.reason}"
            )
        elif taken and not given:
            inputs[argument] = taken._replace(
                reason=f"the alias of output {result}, from {taken.reason}"
            )


def passed_over(
    end: End,
    rivals: Sequence[Hit],
    unseen: Sequence[Hit],
    show: Callable[[bytes], str],
    same: Callable[[bytes, bytes], bool],
) -> Iterator[str]:
    """Warnings about the annotations that would have given another answer.

    The `rivals` were within the rules' reach, and lost only by their order.
    """
    told: set[Op] = set()
    for hit in (*rivals, *unseen):
        if (
            hit.sharding is None
            or hit.path[-1] in told
            or same(hit.sharding, end.decision.sharding)
        ):
            continue
        told.add(op := hit.path[-1])
        outcome = f"{end.name} gets {end.text} from {end.decision.reason}"
        if hit in rivals:
            yield f"{op.location}: a tie: {outcome}, and not this annotation's {show(hit.sharding)}"
        else:
            by_way = (
                f", by way of {', '.join(map(title, hit.path[:-1][:4]))}," if hit.path[:-1] else ""
            )
            yield (
                f"{op.location}: this annotation's {show(hit.sharding)}{by_way} is ignored: "
                f"{outcome}"
            )
