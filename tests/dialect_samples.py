"""One small function for each form of op in tosa, linalg and tensor, and ways to annotate them.

A sample is its arguments, its body, and its results. `[8x6]` stands for `tensor<8x6xf32>`.
"""

import re

import numpy as np


def _fold(op, dtype="f32"):
    t = f"tensor<7x{dtype}>"
    return (
        f"%a: tensor<7x10x{dtype}>, %o: {t}",
        f"%r = linalg.reduce {{ arith.{op} }} ins(%a : tensor<7x10x{dtype}>) outs(%o : {t}) "
        "dimensions = [1]",
        t,
    )


def _named(op, *shapes, attributes=""):
    *ins, out = (f"<{shape}>" for shape in shapes)
    names = ", ".join(f"%a{i}" for i in range(len(ins)))
    arguments = ", ".join([*(f"%a{i}: {t}" for i, t in enumerate(ins)), f"%o: {out}"])
    body = (
        f"%r = linalg.{op} {attributes} ins({names} : {', '.join(ins)}) outs(%o : {out}) -> {out}"
    )
    return arguments, body, out


def _tosa(op, *shapes, attributes="", extra=(), before=""):
    *ins, out = (shape if "<" in shape else f"<{shape}>" for shape in shapes)
    operands = [(f"%a{i}", t) for i, t in enumerate(ins)]
    names, types = (", ".join(side) for side in zip(*operands, *extra))
    body = f"{before}\n%r = tosa.{op} {names} {attributes} : ({types}) -> {out}"
    return ", ".join(f"{name}: {t}" for name, t in operands), body, out


def _shape(name, numbers):
    n = len(numbers)
    return (
        f"{name} = tosa.const_shape {{values = dense<{numbers}> : tensor<{n}xindex>}} : () -> "
        f"!tosa.shape<{n}>\n"
    )


def _steps(strides, dilations):
    n = len(strides)
    row = f"tensor<{n}xi64>"
    return f"{{strides = dense<{strides}> : {row}, dilations = dense<{dilations}> : {row}}}"


ZERO = '%z = "tosa.const"() <{values = dense<0.0> : <1>}> : () -> <1>'
ZEROS = [("%z", "<1>")] * 2
SAMPLES = {
    "tosa_add": _tosa("add", "8x6", "1x6", "8x6"),
    "tosa_negate": _tosa("negate", "8x6", "8x6", extra=ZEROS, before=ZERO),
    "tosa_clamp": _tosa(
        "clamp",
        "5x8",
        "5x8",
        attributes="{min_val = 0.0 : f32, max_val = 0.5 : f32, nan_mode = IGNORE}",
    ),
    "tosa_matmul": _tosa("matmul", "2x8x10", "2x10x4", "2x8x4", extra=ZEROS, before=ZERO),
    "tosa_reduce_sum": _tosa("reduce_sum", "8x10", "8x1", attributes="{axis = 1 : i32}"),
    "tosa_reduce_max": _tosa("reduce_max", "3x8", "1x8", attributes="{axis = 0 : i32}"),
    "tosa_reduce_product": _tosa("reduce_product", "6x8", "1x8", attributes="{axis = 0 : i32}"),
    "tosa_argmax": _tosa("argmax", "8x6x4", "tensor<8x4xi32>", attributes="{axis = 1 : i32}"),
    "tosa_transpose": _tosa(
        "transpose", "8x6x2", "2x8x6", attributes="{perms = array<i32: 2, 0, 1>}"
    ),
    "tosa_reverse": _tosa("reverse", "10x4", "10x4", attributes="{axis = 0 : i32}"),
    "tosa_concat": _tosa("concat", "3x4", "9x4", "12x4", attributes="{axis = 0 : i32}"),
    "tosa_reshape": _tosa(
        "reshape", "12x8", "6x2x8", extra=[("%s", "!tosa.shape<3>")], before=_shape("%s", [6, 2, 8])
    ),
    "tosa_slice": _tosa(
        "slice",
        "12x8",
        "9x4",
        extra=[("%s", "!tosa.shape<2>"), ("%n", "!tosa.shape<2>")],
        before=_shape("%s", [2, 2]) + _shape("%n", [9, 4]),
    ),
    "tosa_pad": _tosa(
        "pad",
        "8x6",
        "11x7",
        extra=[("%s", "!tosa.shape<4>"), ("%z", "<1>")],
        before=_shape("%s", [1, 2, 0, 1]) + ZERO.replace("0.0", "2.5"),
    ),
    "tosa_conv2d": _tosa(
        "conv2d",
        "2x9x8x3",
        "4x3x3x3",
        "4",
        "2x5x8x4",
        attributes=(
            "{acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride "
            "= array<i64: 2, 1>}"
        ),
        extra=ZEROS,
        before=ZERO,
    ),
    "tosa_max_pool2d": _tosa(
        "max_pool2d",
        "2x9x8x4",
        "2x5x4x4",
        attributes=(
            "{kernel = array<i64: 3, 2>, pad = array<i64: 1, 1, 0, 0>, stride = array<i64: 2, 2>}"
        ),
    ),
    "tosa_avg_pool2d": _tosa(
        "avg_pool2d",
        "4x5x4x4",
        "4x3x2x4",
        attributes=(
            "{acc_type = f32, kernel = array<i64: 3, 2>, pad = array<i64: 1, 1, 0, 0>, stride = "
            "array<i64: 2, 2>}"
        ),
        extra=ZEROS,
        before=ZERO,
    ),
    "matmul": _named("matmul", "8x10", "10x6", "8x6"),
    "matmul_transposed": _named(
        "matmul",
        "10x8",
        "10x6",
        "8x6",
        attributes=(
            "indexing_maps = [affine_map<(m,n,k)->(k,m)>, affine_map<(m,n,k)->(k,n)>, "
            "affine_map<(m,n,k)->(m,n)>]"
        ),
    ),
    "batch_matmul": _named("batch_matmul", "4x3x8", "4x8x2", "4x3x2"),
    "matvec": _named("matvec", "6x8", "8", "6"),
    "dot": _named("dot", "10", "10", ""),
    "add": _named("add", "8x6", "8x6", "8x6"),
    "elementwise": _named(
        "elementwise", "8x6", "8x6", attributes="kind=#linalg.elementwise_kind<exp>"
    ),
    "softmax": _named("softmax", "8x6", "8x6", attributes="dimension(1)"),
    "conv_1d": _named("conv_1d", "10", "3", "8"),
    "conv_nhwc": _named(
        "conv_2d_nhwc_hwcf", "2x11x10x4", "3x3x4x2", "2x5x6x2", attributes=_steps([2, 1], [1, 2])
    ),
    "conv_nchw": _named(
        "conv_2d_nchw_fchw", "2x4x10x9", "2x4x3x2", "2x2x8x8", attributes=_steps([1, 1], [1, 1])
    ),
    "depthwise": _named(
        "depthwise_conv_2d_nhwc_hwc",
        "1x10x6x4",
        "3x3x4",
        "1x8x4x4",
        attributes=_steps([1, 1], [1, 1]),
    ),
    "pooling": _named(
        "pooling_nhwc_max", "2x9x8x2", "3x2", "2x4x4x2", attributes=_steps([2, 2], [1, 1])
    ),
    **{f"reduce_{op}": _fold(op) for op in ("addf", "mulf", "maximumf", "minimumf", "subf")},
    **{f"reduce_{op}": _fold(op, "i32") for op in ("xori", "andi", "ori", "maxsi")},
    "map": (
        "%a: <8x6>, %b: <8x6>",
        """%e = tensor.empty() : <8x6>
        %r = linalg.map { arith.mulf } ins(%a, %b : <8x6>, <8x6>) outs(%e : <8x6>)""",
        "<8x6>",
    ),
    "transpose_broadcast": (
        "%a: <6x4>",
        """%e = tensor.empty() : <6x2x4>
        %b = linalg.broadcast ins(%a : <6x4>) outs(%e : <6x2x4>) dimensions = [1]
        %f = tensor.empty() : <4x6x2>
        %r = linalg.transpose ins(%b : <6x2x4>) outs(%f : <4x6x2>) permutation = [2, 0, 1]""",
        "<4x6x2>",
    ),
    "stencil": (
        "%a: <10x10>",
        """%c = arith.constant 1.5 : f32
        %e = tensor.empty() : <8x10>
        %f = linalg.fill ins(%c : f32) outs(%e : <8x10>) -> <8x10>
        %r = linalg.generic {
            indexing_maps = [affine_map<(i,j)->(i,j)>, affine_map<(i,j)->(i+2,j)>,
                             affine_map<(i,j)->(i,j)>],
            iterator_types = ["parallel", "parallel"]}
          ins(%f, %a : <8x10>, <10x10>) outs(%f : <8x10>) {
          ^bb0(%x: f32, %y: f32, %o: f32):
            %s = arith.mulf %x, %y : f32
            linalg.yield %s : f32
          } -> <8x10>""",
        "<8x10>",
    ),
    "counted_lookup": (
        "%a: <8x6>, %t: <8>",
        """%r = linalg.generic {indexing_maps = [affine_map<(i,j)->(i,j)>],
            iterator_types = ["parallel", "parallel"]}
          outs(%a : <8x6>) {
          ^bb0(%o: f32):
            %i = linalg.index 0 : index
            %x = tensor.extract %t[%i] : <8>
            %s = arith.addf %x, %o : f32
            linalg.yield %s : f32
          } -> <8x6>""",
        "<8x6>",
    ),
    "arith": (
        "%a: <6x4>",
        f"""%one = arith.constant dense<1.0> : <6x4>
        %table = arith.constant dense<{np.arange(24.0).reshape(6, 4).tolist()}> : <6x4>
        %s = arith.addf %a, %one : <6x4>
        %p = arith.cmpf ogt, %s, %one : <6x4>
        %x = math.exp %s : <6x4>
        %r = arith.select %p, %x, %table : tensor<6x4xi1>, <6x4>""",
        "<6x4>",
    ),
    "extract_slice": (
        "%a: <12x8>",
        "%r = tensor.extract_slice %a[1, 2] [5, 6] [2, 1] : <12x8> to <5x6>",
        "<5x6>",
    ),
    "extract_row": (
        "%a: <12x8>",
        "%r = tensor.extract_slice %a[3, 0] [1, 8] [1, 1] : <12x8> to <8>",
        "<8>",
    ),
    "insert_slice": (
        "%a: <6x5>, %b: <10x8>",
        "%r = tensor.insert_slice %a into %b[3, 1] [6, 5] [1, 1] : <6x5> into <10x8>",
        "<10x8>",
    ),
    "pad": (
        "%a: <8x6>",
        """%r = tensor.pad %a low[1, 0] high[3, 2] {
          ^bb0(%i: index, %j: index):
            %c = arith.constant 7.0 : f32
            tensor.yield %c : f32
          } : <8x6> to <12x8>""",
        "<12x8>",
    ),
    "roll": (
        "%a: <12x2>",
        """%x = tensor.extract_slice %a[11, 0] [1, 2] [1, 1] : <12x2> to <1x2>
        %y = tensor.extract_slice %a[0, 0] [11, 2] [1, 1] : <12x2> to <11x2>
        %r = tensor.concat dim(0) %x, %y : (<1x2>, <11x2>) -> <12x2>""",
        "<12x2>",
    ),
    "reshapes": (
        "%a: <4x6x5>",
        """%c = tensor.collapse_shape %a [[0, 1], [2]] : <4x6x5> into <24x5>
        %r = tensor.expand_shape %c [[0, 1], [2]] output_shape [12, 2, 5] : <24x5> into <12x2x5>""",
        "<12x2x5>",
    ),
    "loops": (
        "%a: <8x6>, %w: <6x6>, %go: i1",
        """%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %h = scf.for %i = %c0 to %c2 step %c1 iter_args(%x = %a) -> <8x6> {
          %y = linalg.matmul ins(%x, %w : <8x6>, <6x6>) outs(%a : <8x6>) -> <8x6>
          scf.yield %y : <8x6>
        }
        %v:2 = scf.while (%n = %c0, %x = %h) : (index, <8x6>) -> (<8x6>, index) {
          %more = arith.cmpi slt, %n, %c2 : index
          scf.condition(%more) %x, %n : <8x6>, index
        } do {
        ^bb0(%x: <8x6>, %n: index):
          %t = math.tanh %x : <8x6>
          %m = arith.addi %n, %c1 : index
          scf.yield %m, %t : index, <8x6>
        }
        %r = scf.if %go -> <8x6> { scf.yield %v#0 : <8x6> } else { scf.yield %a : <8x6> }""",
        "<8x6>",
    ),
}


def spelled(text):
    return re.sub(
        r"(?<![\w.])<((?:[\d?]+x?)*)>", lambda m: f"tensor<{m[1]}{'x' * bool(m[1])}f32>", text
    )


def random_sharding(rng, grid, shape):
    """The text that follows `split_axes =`: even, with halos, or with boundaries."""
    lists = [[] for _ in shape]
    for axis in rng.permutation(len(grid)).tolist():
        if shape and rng.random() < 0.8:
            lists[rng.integers(len(shape))].append(axis)
    counts = [
        (size, int(np.prod([grid[a] for a in axes]))) for size, axes in zip(shape, lists) if axes
    ]
    text, kind = str(lists or [[]]), rng.integers(4)
    if counts and kind == 0:
        halos = [int(rng.integers(min(n // k, 2) + 1)) for n, k in counts for _ in range(2)]
        return f"{text} halo_sizes = {halos}"
    if counts and kind == 1:
        cuts = [
            b for n, k in counts for b in (0, *sorted(rng.integers(0, n + 1, k - 1).tolist()), n)
        ]
        return f"{text} sharded_dims_offsets = {cuts}"
    return text


def note(name, value, sharding, whole, for_users=False, grid="@g"):
    return (
        f"{name}_s = shard.sharding {grid} split_axes = {sharding} : !shard.sharding\n"
        f"{name} = shard.shard {value} to {name}_s {'annotate_for_users' * for_users} : {whole}\n"
    )


def shape_of(whole):
    return [int(size) for size in re.findall(r"(\d+)x", whole)]


def annotated_sample(name, grid, seed):
    """With a random sharding on most arguments, and often on the result."""
    rng = np.random.default_rng(seed)
    arguments, body, result = map(spelled, SAMPLES[name])
    notes, declared = "", []
    for number, (value, whole) in enumerate(re.findall(r"(%\w+): ([^,]+)", arguments)):
        is_noted = whole.startswith("tensor") and (not number or rng.random() < 0.6)
        declared.append(f"{value}{'_in' * is_noted}: {whole}")
        if is_noted:
            notes += note(
                value,
                f"{value}_in",
                random_sharding(rng, grid, shape_of(whole)),
                whole,
                rng.random() < 0.3,
            )
    ending = f"return %r : {result}"
    if rng.random() < 0.6:
        sharding = random_sharding(rng, grid, shape_of(result))
        ending = (
            note("%out", "%r", sharding, result, rng.random() < 0.5) + f"return %out : {result}"
        )
    return (
        f"func.func @{name}_{seed}({', '.join(declared)}) -> {result} "
        f"{{\n{notes}{body}\n{ending}\n}}\n"
    )


def on_grid(grid, *functions):
    return f"shard.grid @g(shape = {'x'.join(map(str, grid))})\n" + "".join(functions)
