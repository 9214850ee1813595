//! The steps that are not loop kernels. Each is a file of CUDA C, after a few declarations that fix
//! its types and sizes.

use std::ffi::c_int;
use std::fmt::Write;

use ferrax_compiler::plan::PlacedArray;
use ferrax_ir::{Combine, DType, Kinds, Result, ensure, joined, row_major};

use super::scalar::type_name;
use crate::blas::{Gemm, Matrices};
use crate::routine::{KernelSources, LaunchSpan, LaunchWord, RoutinePart, StepRoutine};

/// In a block: eight warps, so that several blocks share a multiprocessor.
const THREADS: usize = 256;

/// One thread for each item.
fn each(items: usize, work: usize) -> LaunchSpan {
    LaunchSpan::parallel(items, THREADS, THREADS, work as u64)
}

fn constants(values: &[(&str, i64)]) -> String {
    format!(
        "constexpr i64 {};\n",
        joined(values.iter().map(|(name, value)| format!("{name} = {value}")), ", ")
    )
}

/// The offset of the element that is `index`th in row-major order of these sizes and strides.
fn position(index: &str, axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> String {
    let (mut terms, mut inner) = (vec!["0".to_string()], 1);
    for (size, stride) in axes.rev() {
        if size > 1 && stride != 0 {
            terms.push(format!("{index} / {inner}LL % {size}LL * {stride}LL"));
        }
        inner *= size;
    }
    terms.join(" + ")
}

fn axes(
    place: &PlacedArray,
) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
    place.sizes.iter().copied().zip(place.strides.iter().copied())
}

/// The offset of the start of a `line` along `axis`.
fn line_start(place: &PlacedArray, axis: usize) -> String {
    position("line", axes(place).enumerate().filter(|(at, _)| *at != axis).map(|(_, axis)| axis))
}

pub fn copy(bytes: usize, sources: &mut KernelSources) -> StepRoutine {
    let mut routine = StepRoutine::default();
    let words = [LaunchWord::Array(0), LaunchWord::Array(1), LaunchWord::Number(bytes as u64)];
    routine.launch(
        sources.add(include_str!("copy.cuh").into()),
        words,
        each(bytes.div_ceil(16), 16),
    );
    routine
}

/// How cuBLAS can read an array of these sizes and strides, if it can.
fn as_matrices(sizes: &[usize], strides: &[isize]) -> Option<Matrices> {
    let (batch, &[rows, columns]) = sizes.split_last_chunk()?;
    let (batch_strides, &[down, across]) = strides.split_last_chunk()?;
    let long: Vec<_> = batch.iter().zip(batch_strides).filter(|(size, _)| **size > 1).collect();
    let is_even = long.windows(2).all(|pair| *pair[0].1 == pair[1].1 * *pair[1].0 as isize);
    let batch_stride = long.last().map_or(0, |axis| *axis.1 as i64);
    let lying = |by_columns, (lines, between): (usize, isize), (length, along): (usize, isize)| {
        let leading = if lines == 1 { length as isize } else { between };
        let fits = (along == 1 || length == 1) && leading >= length as isize;
        Some(Matrices {
            by_columns,
            leading: leading.try_into().ok().filter(|_| fits)?,
            batch_stride,
        })
    };
    let (rows, columns) = ((rows, down), (columns, across));
    lying(false, rows, columns)
        .or(lying(true, columns, rows))
        .filter(|_| is_even && batch_stride >= 0)
}

pub fn matmul(
    operands: &[PlacedArray],
    result: DType,
    architecture: i32,
    tensor_floats: bool,
    sources: &mut KernelSources,
) -> StepRoutine {
    let (a, b, mut routine) = (&operands[0], &operands[1], StepRoutine::default());
    let (dtype, rank) = (a.ty.dtype, a.sizes.len());
    let [m, k, n] = [a.sizes[rank - 2], a.sizes[rank - 1], b.sizes[rank - 1]];
    let batch: usize = a.sizes[..rank - 2].iter().product();
    let element = format!("typedef {} Element;\n", type_name(dtype));
    let is_supported = dtype.is(Kinds::INEXACT) && (dtype != DType::BF16 || architecture >= 80);
    if !is_supported || [batch, m, k, n].into_iter().any(|size| size > c_int::MAX as usize) {
        let row = position("item", axes(a).take(rank - 1).chain([(n, 0)]));
        let column =
            position("item", axes(b).take(rank - 2).chain([(m, 0), (n, b.strides[rank - 1])]));
        let steps = [a.strides[rank - 1], b.strides[rank - 2]].map(|step| step as i64);
        let text = format!(
            "{element}typedef {} Total;\ntypedef {} Output;\n\
             {}inline i64 row(i64 item) {{ return {row}; }}\n\
             inline i64 column(i64 item) {{ return {column}; }}\n{}",
            type_name(result.arithmetic()),
            type_name(result),
            constants(&[("TERMS", k as i64), ("A_STEP", steps[0]), ("B_STEP", steps[1])]),
            include_str!("matmul.cuh")
        );
        routine.launch(
            sources.add(text),
            [0, 1, 2].map(LaunchWord::Array),
            each(batch * m * n, 4 * k),
        );
        return routine;
    }
    let [left, right] = [0, 1].map(|side| {
        let x = &operands[side];
        // A complex array may be aligned only as its parts are, and cuBLAS needs more.
        if let Some(matrices) = as_matrices(&x.sizes, &x.strides).filter(|_| dtype.is(Kinds::FLOAT))
        {
            return (LaunchWord::Array(side), matrices);
        }
        let (packed, position) = (routine.temporary(x.ty.bytes()), position("item", axes(x)));
        let text = format!(
            "{element}inline i64 position(i64 item) {{ return {position}; }}\n{}",
            include_str!("pack.cuh")
        );
        routine.launch(
            sources.add(text),
            [LaunchWord::Array(side), packed],
            each(x.ty.elements(), 16),
        );
        (packed, as_matrices(&x.sizes, &row_major(&x.sizes)).expect("cuBLAS reads dense arrays"))
    });
    let (sizes, operands) = ([m, k, n].map(|size| size as c_int), [left.1, right.1]);
    let gemm = Gemm { dtype, result, tensor_floats, batch: batch as c_int, sizes, operands };
    routine.stages.push(RoutinePart::Multiply(gemm, [left.0, right.0, LaunchWord::Array(2)]));
    sources.needs_blas = true;
    routine
}

pub fn cumulative(
    x: &PlacedArray,
    axis: usize,
    combine: Combine,
    reverse: bool,
    sources: &mut KernelSources,
) -> StepRoutine {
    /// The elements that a thread loads before it uses the first.
    const AHEAD: usize = 4;
    let (dtype, length) = (x.ty.dtype, x.sizes[axis]);
    let (lines, inner) = (x.ty.elements() / length, x.sizes[axis + 1..].iter().product::<usize>());
    // Neighbouring threads take neighbouring elements: of one line, or else of many.
    let team = if inner < 8 { length.next_power_of_two().min(32) } else { 1 };
    let chunks = ((1 << 17) / (lines * team)).clamp(1, length.isqrt());
    let chunk = length.div_ceil(chunks).next_multiple_of(team * AHEAD).max(team * 32);
    let chunks = length.div_ceil(chunk);
    // As on the CPU, sums run in double precision, so that long ones do not stall.
    let total = match dtype {
        DType::C64 if combine == Combine::Add => DType::C128,
        _ if dtype.is(Kinds::FLOAT) && combine == Combine::Add => DType::F64,
        DType::F16 | DType::BF16 => DType::F32,
        _ => dtype,
    };
    let sizes = [
        ("LENGTH", length),
        ("LINES", lines),
        ("INNER", inner),
        ("CHUNK", chunk),
        ("TEAM", team),
        ("AHEAD", AHEAD),
    ];
    let text = format!(
        "typedef {} Element;\ntypedef {} Total;\n{}{}inline i64 start(i64 line) {{ return {}; }}\n\
         inline Total combine(Total x, Total y) {{ return {combine:?}(x, y); }}\n{}",
        type_name(dtype),
        type_name(total),
        constants(&sizes.map(|(name, size)| (name, size as i64))),
        constants(&[("STEP", x.strides[axis] as i64), ("REVERSE", reverse.into())]),
        line_start(x, axis),
        include_str!("cumulative.cuh")
    );
    let (source, mut routine) = (sources.add(text), StepRoutine::default());
    let totals = routine.temporary(lines * (chunks - 1) * total.bytes());
    for (finishing, chunks) in [(0, chunks - 1), (1, chunks)] {
        let span = LaunchSpan::parallel(lines * chunks, THREADS, THREADS / team, 16 * chunk as u64);
        routine.launch(
            source,
            [LaunchWord::Array(0), LaunchWord::Array(1), totals, LaunchWord::Number(finishing)],
            span,
        );
    }
    routine
}

/// The declarations that `sort.cuh` needs about its arrays, and the words in a record.
fn sorted_arrays(
    operands: &[PlacedArray],
    axis: usize,
    keys: usize,
) -> (String, Vec<String>, usize) {
    let (mut fields, mut read, mut gather, mut words) =
        ([Vec::new(), Vec::new()], String::new(), String::new(), 0);
    for (at, x) in operands.iter().enumerate() {
        let (name, (part, parts)) = (type_name(x.ty.dtype), x.ty.dtype.parts());
        fields[0].push(format!("const {name}* from{at}"));
        fields[1].push(format!("{name}* to{at}"));
        let element =
            format!("arrays.from{at}[{} + position * {}LL]", line_start(x, axis), x.strides[axis]);
        _ = writeln!(gather, "  arrays.to{at}[item] = {element};");
        let members: &[&str] = if parts == 1 { &[""] } else { &[".first", ".second"] };
        for member in members.iter().filter(|_| at < keys) {
            for shift in (0..part.bytes().div_ceil(4)).rev() {
                _ = writeln!(
                    read,
                    "  words[{words}] = u32(rank({element}{member}) >> {});",
                    32 * shift
                );
                words += 1;
            }
        }
    }
    let fields = fields.concat();
    let text = format!(
        "struct Arrays {{ {}; }};\n\
         inline void read_keys(const Arrays& arrays, i64 line, i64 position, u32* words) {{\n{read}}}\n\
         inline void gather(const Arrays& arrays, i64 line, i64 position, i64 item) {{\n{gather}}}\n",
        fields.join("; ")
    );
    (text, fields, words + 1)
}

pub fn sort(
    operands: &[PlacedArray],
    axis: usize,
    keys: usize,
    sources: &mut KernelSources,
) -> Result<StepRoutine> {
    /// The records that one thread merges, and the most that a block keeps in shared memory.
    const MERGED: usize = 8;
    const TILE_BYTES: usize = 32 << 10;
    let (x, mut routine) = (&operands[0], StepRoutine::default());
    let (length, elements) = (x.sizes[axis], x.ty.elements());
    let (lines, inner) = (elements / length, x.sizes[axis + 1..].iter().product::<usize>());
    let (declarations, fields, words) = sorted_arrays(operands, axis, keys);
    ensure!(
        length < u32::MAX as usize && 4 * words * MERGED <= TILE_BYTES,
        Unsupported,
        "a GPU cannot sort {length} elements by {keys} keys.\nFix: move them to the CPU."
    );
    let most = (1usize << (TILE_BYTES / (4 * words)).ilog2()).min(1024);
    let run = length.next_power_of_two().min(most);
    let (padded, tile) =
        (length.next_multiple_of(run), (lines * run).next_power_of_two().min(most));
    let sizes = [
        ("LENGTH", length),
        ("LINES", lines),
        ("INNER", inner),
        ("WORDS", words),
        ("RUN", run),
        ("PADDED", padded),
        ("TILE", tile),
        ("MERGED", MERGED),
    ];
    let text = format!(
        "{}{declarations}{}\nextern \"C\" __global__ void __launch_bounds__({THREADS}) \
         kernel({}, Record* from, Record* to, i64 width, i64 first, i64 last) {{\n  \
         sort(Arrays{{{}}}, from, to, width, first, last);\n}}\n",
        constants(&sizes.map(|(name, size)| (name, size as i64))),
        include_str!("sort.cuh"),
        fields.join(", "),
        joined(fields.iter().filter_map(|field| field.rsplit(' ').next()), ", "),
    );
    let (source, records) = (sources.add(text), lines * padded);
    let mut from = routine.temporary(if padded > run { 4 * words * records } else { 0 });
    let mut to = routine.temporary(4 * words * records);
    let tiles = LaunchSpan::parallel(
        records.div_ceil(tile),
        (tile / 2).clamp(1, THREADS),
        1,
        1024 * tile as u64,
    );
    let widths = std::iter::successors(Some(run), |width| Some(2 * width))
        .take_while(|&width| width < padded);
    let merges = widths.map(|width| (width as u64, each(records / MERGED, 1024)));
    for (width, span) in
        [(0, tiles)].into_iter().chain(merges).chain([(u64::MAX, each(elements, 64))])
    {
        let arrays = (0..fields.len()).map(LaunchWord::Array);
        routine.launch(
            source,
            arrays.chain([from, to, LaunchWord::Number(width)]).collect::<Vec<_>>(),
            span,
        );
        (from, to) = (to, from);
    }
    Ok(routine)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cublas_reads_transposes_slices_and_broadcasts_in_place() {
        let lies = |by_columns, leading, batch_stride| {
            Some(Matrices { by_columns, leading, batch_stride })
        };
        assert_eq!(as_matrices(&[4, 5], &[7, 1]), lies(false, 7, 0));
        assert_eq!(as_matrices(&[3, 2, 4, 5], &[40, 20, 1, 4]), lies(true, 4, 20));
        assert_eq!(as_matrices(&[3, 4, 5], &[0, 5, 1]), lies(false, 5, 0));
        for strides in
            [[40, 20, 10, 2], [40, 20, 0, 1], [40, 20, -5, 1], [20, 60, 5, 1], [-40, -20, 5, 1]]
        {
            assert_eq!(as_matrices(&[3, 2, 4, 5], &strides), None, "{strides:?}");
        }
    }
}
