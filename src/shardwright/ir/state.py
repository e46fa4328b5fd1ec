"""Which results are the next values of which arguments."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from shardwright.ir.program import Argument, Result


def pair_state(
    arguments: Sequence[Argument], results: Sequence[Result], aliases: Mapping[int, int]
) -> tuple[Result, ...]:
    """Sets `replaces`, by the trees' structure first.

    A tree of results with the paths and types of a tree of arguments replaces it, donated or
    not. Other donated arguments take the result in `aliases`, or else the first of their type.
    JAX pairs by type and order alone, which confuses weights with their optimizer's moments.
    """
    by_name = {result.name: index for index, result in enumerate(results)}
    trees: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for index, argument in enumerate(arguments):
        tree, dot, path = argument.name.partition(".")
        if dot:
            trees[tree].append((index, dot + path))
    pairs: dict[int, int] = {}
    # Larger trees go first: a tree of weights also matches a part of its optimizer's state.
    for leaves in sorted(trees.values(), key=lambda t: (not arguments[t[0][0]].donated, -len(t))):
        first = leaves[0][1]
        for prefix in (r.name.removesuffix(first) for r in results if r.name.endswith(first)):
            found = {by_name.get(prefix + path, -1): index for index, path in leaves}
            if (
                all(r >= 0 and r not in pairs for r in found)
                and all(results[r].type == arguments[a].type for r, a in found.items())
                and sum(r.name.startswith(prefix + ".") for r in results) == len(leaves)
            ):
                pairs.update(found)
                break
    paired = set(pairs.values())
    for index, argument in enumerate(arguments):
        if argument.donated and index not in paired:
            order = [aliases.get(index, -1), *range(len(results))]
            free = (r for r in order if 0 <= r < len(results) and r not in pairs)
            match = next((r for r in free if results[r].type == argument.type), None)
            if match is not None:
                pairs[match] = index
    return tuple(replace(result, replaces=pairs.get(i)) for i, result in enumerate(results))
