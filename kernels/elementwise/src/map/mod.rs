//! A fused chain of element-wise functions, with broadcasting.
//!
//! The chain is a short program that runs on one cache-sized block at a time, so intermediate values never reach
//! memory. Integers are computed as `i64`; all other types, truth values included, as `f32`. If an operand
//! is float64, `f64` takes the place of `f32`, on plain loops.

mod doubles;

use std::ops::Range;

use edge_kernels_base::block::{Block, Extent, each_element, each_vector};
use edge_kernels_base::nest::{Loop, Nest, piece};
use edge_kernels_base::number::Number;
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Values, Workers, spread};
use edge_simd::narrow::{HALF_MAX, Narrow};
use edge_simd::{Cpu, MAX_LANES, Vector};
use edge_vocabulary::{
    Binary, DType, Function, Instruction, Layout, MAX_INSTRUCTIONS, MAX_MAP_INPUTS, Refusal, Strides, Unary,
};

use crate::grid::Grid;
use crate::{convert, float};

const BLOCK: usize = 1024;

/// One instruction's results for a block, in any type. The extra line keeps registers out of each other's cache sets.
#[repr(C, align(64))]
struct Register([u8; BLOCK * size_of::<i64>() + 64]);

/// The most scratch that any program needs. Registers are whole cache lines, so their layout adds nothing.
pub const MAX_SCRATCH_BYTES: usize = MAX_INSTRUCTIONS * size_of::<Register>();

struct Scratch {
    registers: Part<Register>,
    bytes: usize,
}

impl Scratch {
    fn new(instructions: usize) -> Self {
        let mut layout = ScratchLayout::default();
        Self { registers: layout.take(instructions), bytes: layout.bytes() }
    }
}

/// The last instructions, if they quantize a value or a product, which takes one pass with the store.
#[derive(Clone, Copy)]
struct Ending {
    first: usize,
    grid: Function,
    value: usize,
    factor: Option<usize>,
}

impl Ending {
    /// For an output of bytes in adjacent columns.
    fn of(program: &[Instruction]) -> Option<Self> {
        let last = program.len() - 1;
        let Instruction::Unary(grid @ Function { kind: Unary::Quantize, .. }, value) = program[last] else {
            return None;
        };
        Some(match program[value] {
            Instruction::Binary(Binary::Mul, [a, b]) if value + 1 == last => {
                Self { first: value, grid, value: a, factor: Some(b) }
            }
            _ => Self { first: last, grid, value, factor: None },
        })
    }
}

/// Operand zero is the output.
const OPERANDS: usize = MAX_MAP_INPUTS + 1;

/// Inputs have the output's rank, and on each axis its size or size one. An input may be the output itself.
pub struct Map {
    cpu: Cpu,
    program: heapless::Vec<Instruction, MAX_INSTRUCTIONS>,
    is_integer: [bool; MAX_INSTRUCTIONS],
    ending: Option<Ending>,
    /// What a result that is stored as float16 is clamped to.
    half_limit: f32,
    dtypes: [DType; OPERANDS],
    outer: Nest<OPERANDS>,
    rows: Loop<OPERANDS>,
    columns: Loop<OPERANDS>,
    block: Extent,
    scratch: Scratch,
}

impl Map {
    /// With `saturates`, a result that is too large for a float16 output becomes its largest finite value.
    pub fn new(
        cpu: Cpu,
        program: &[Instruction],
        saturates: bool,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        require!(!program.is_empty() && inputs.len() <= MAX_MAP_INPUTS, "the program is empty or has too many inputs");
        let program = heapless::Vec::from_slice(program).map_err(|_| "the program is too long")?;
        let is_integer = check(&program, inputs.len())?;

        let mut dtypes = [output.dtype; OPERANDS];
        let mut strides: [Strides; OPERANDS] = std::array::from_fn(|_| output.dims.iter().map(|_| 0).collect());
        strides[0] = output.strides.clone();
        for (index, input) in inputs.iter().enumerate() {
            dtypes[index + 1] = input.dtype;
            strides[index + 1] = input.broadcast(&output.dims).ok_or("the operands' shapes do not broadcast")?;
        }
        let mut outer = Nest::new(&output.dims, strides.each_ref().map(|strides| &strides[..]));
        let columns = outer.pop();
        let rows = outer.pop();
        let block_columns = columns.size.clamp(1, BLOCK);
        let block = Extent { rows: BLOCK / block_columns.max(MAX_LANES), columns: block_columns };
        let half_limit = if saturates { HALF_MAX } else { f32::INFINITY };
        let scratch = Scratch::new(program.len());
        let ending = Ending::of(&program).filter(|_| output.dtype == DType::U8 && columns.strides[0] == 1);
        let map = Self { cpu, program, is_integer, ending, half_limit, dtypes, outer, rows, columns, block, scratch };
        require!(!map.has_doubles() || doubles::can_run(&map.program), "float64 takes one plain function at a time");
        Ok(map)
    }

    fn has_doubles(&self) -> bool {
        self.dtypes.contains(&DType::F64)
    }

    /// The operands of one of the blocks. Each iteration of the outer loops has a `grid` of them.
    #[inline(always)]
    fn block(&self, index: usize, grid: Extent, inputs: &[Address], output: Address) -> ([Block; OPERANDS], Extent) {
        let Extent { rows: down, columns: across } = grid;
        let columns = piece(index % across, self.block.columns, self.columns.size);
        let rows = piece(index / across % down, self.block.rows, self.rows.size);
        let offsets = self.rows.advance(self.outer.offsets(index / across / down), rows.start);
        let offsets = self.columns.advance(offsets, columns.start);
        let mut operands = [Block::rows(output.at(0), 0); OPERANDS];
        for (operand, address) in [output].iter().chain(inputs).enumerate() {
            operands[operand] = Block {
                start: address.at(offsets[operand] * self.dtypes[operand].size() as isize),
                row_stride: self.rows.strides[operand],
                column_stride: self.columns.strides[operand],
            };
        }
        (operands, Extent { rows: rows.len(), columns: columns.len() })
    }

    /// # Safety
    /// As for `Kernel::run`. `grid` is the one that `run` counted, and no other task has these blocks.
    #[inline(always)]
    unsafe fn blocks<S: Narrow>(
        &self,
        s: S,
        inputs: &[Address],
        output: Address,
        grid: Extent,
        blocks: Range<usize>,
        registers: Values<Register>,
    ) {
        for index in blocks {
            let (operands, extent) = self.block(index, grid, inputs, output);
            // SAFETY: `block` ends the extent within `self.block`, and within loops that `new` made from the output's
            // sizes and each operand's strides over them.
            unsafe { self.evaluate(s, &operands, extent, registers) };
        }
    }

    /// # Safety
    /// `operands` are valid for `extent`, which is within `self.block`, and `registers` are this worker's.
    #[inline(always)]
    unsafe fn evaluate<S: Narrow>(
        &self,
        s: S,
        operands: &[Block; OPERANDS],
        extent: Extent,
        registers: Values<Register>,
    ) {
        debug_assert!(extent.rows * extent.columns.max(MAX_LANES) <= BLOCK);
        let output = operands[0];
        let mut values = [output; MAX_INSTRUCTIONS];
        let last = self.program.len() - 1;
        let writes_directly = self.dtypes[0] == DType::F32 && output.column_stride == 1 && !self.is_integer[last];
        let ending = self.ending.filter(|ending| Grid::<S>::suits(ending.grid));
        for (index, &instruction) in self.program[..ending.map_or(last + 1, |own| own.first)].iter().enumerate() {
            let register = registers.run(index, 1).cast::<f32>();
            let target =
                if index == last && writes_directly { output } else { Block::rows(register, extent.columns as isize) };
            let integer = self.is_integer[index];
            values[index] = target;
            // SAFETY: there is a register for each instruction, and `new` kept a block to the `BLOCK` values that one
            // holds. `check` let instructions name only inputs that exist and earlier results of the right type.
            unsafe {
                match instruction {
                    Instruction::Load { input, .. } => {
                        values[index] = load(s, operands[input + 1], self.dtypes[input + 1], integer, register, extent);
                    }
                    Instruction::Constant(value) => {
                        s.store(s.splat(value), register);
                        values[index] = Block::splats(register, false);
                    }
                    Instruction::Unary(function, a) => float::unary(s, function, values[a], target, extent),
                    Instruction::Binary(function, [a, b]) if integer => {
                        on_integers(function, [values[a], values[b]], target, extent);
                    }
                    Instruction::Binary(function, [a, b]) => {
                        float::binary(s, function, [values[a], values[b]], target, extent)
                    }
                    Instruction::Select(sources) if integer => {
                        select_integers(sources.map(|a| values[a]), target, extent)
                    }
                    Instruction::Select(sources) => {
                        each_vector(
                            s,
                            sources.map(|a| values[a]),
                            target,
                            extent,
                            #[inline(always)]
                            |[test, a, b]| Vector::select(test.equal(s.splat(0.0)), b, a),
                        );
                    }
                    Instruction::Cast(dtype, a) => cast(values[a], self.is_integer[a], dtype, target, extent),
                }
            }
        }
        if let Some(Ending { grid, value, factor, .. }) = ending {
            let ones = [1f32; MAX_LANES];
            let factor = factor.map_or(Block::splats(ones.as_ptr().cast_mut(), false), |factor| values[factor]);
            let sources = [values[value], factor];
            // SAFETY: `check` found both to be earlier floats, and `new` that the output has adjacent bytes.
            s.enter(
                #[inline(always)]
                move || unsafe { Grid::new(s, grid).store_products(sources, output, extent) },
            );
        } else if !(writes_directly && values[last].start == output.start) {
            // SAFETY: the caller's contract.
            unsafe { self.store(s, values[last], output, extent) };
        }
    }

    /// # Safety
    /// `result` is the last instruction's, and both blocks are valid for `extent`.
    #[inline(always)]
    unsafe fn store<S: Narrow>(&self, s: S, result: Block, output: Block, extent: Extent) {
        let last = self.program.len() - 1;
        let limit = self.half_limit;
        let adjacent = result.column_stride == 1 && output.column_stride == 1;
        // SAFETY: the result has the type that `is_integer` records.
        unsafe {
            match self.dtypes[0] {
                dtype if self.is_integer[last] => store_integers(result, dtype, output, extent),
                DType::F16 if adjacent => convert::to_halves(s, result, output, extent, limit),
                DType::F16 => each_element([result], output, extent, |[value]: [f32; 1]| {
                    half::f16::from_f32(if value.abs() > limit { limit.copysign(value) } else { value })
                }),
                dtype => {
                    with_number!(dtype, T => each_element([result], output, extent, |[value]| T::from_float(value)))
                }
            }
        }
    }
}

/// Which instructions give integers, if the program is well formed.
fn check(program: &[Instruction], inputs: usize) -> Result<[bool; MAX_INSTRUCTIONS], Refusal> {
    let mut is_integer = [false; MAX_INSTRUCTIONS];
    for (index, &instruction) in program.iter().enumerate() {
        let kind = |operand: usize| is_integer[..index].get(operand).copied();
        let result = match instruction {
            Instruction::Load { input, integer } => (input < inputs).then_some(integer),
            Instruction::Constant(_) => Some(false),
            Instruction::Unary(_, a) => kind(a).filter(|integer| !integer),
            Instruction::Binary(function, [a, b]) => {
                kind(a).filter(|&integer| kind(b) == Some(integer) && (integer || !function.needs_integers()))
            }
            Instruction::Select([test, a, b]) => kind(a).filter(|_| kind(test) == Some(false) && kind(a) == kind(b)),
            Instruction::Cast(dtype, a) => kind(a).map(|_| dtype.is_integer()),
        };
        is_integer[index] = result.ok_or("an instruction's operands are missing or of the wrong type")?;
    }
    Ok(is_integer)
}

/// Makes an input ready for the functions, in place if it can be.
///
/// # Safety
/// `source` holds `dtype` for `extent`, and `register` starts a [`Register`]. `extent` is within a map's block.
#[inline(always)]
unsafe fn load<S: Narrow>(
    s: S,
    source: Block,
    dtype: DType,
    integer: bool,
    register: *mut f32,
    extent: Extent,
) -> Block {
    let target = Block::rows(register, extent.columns as isize);
    // SAFETY: `Map::new` kept a block to `BLOCK` values and `BLOCK / MAX_LANES` rows, so the register holds either all
    // the values or a whole vector for each row.
    unsafe {
        match (dtype, integer, source.column_stride) {
            (DType::I64, true, _) | (DType::F32, false, 1) => return source,
            (DType::F32, false, 0) => {
                let splats = Block::splats(register, source.row_stride != 0);
                let rows = if source.row_stride == 0 { 1 } else { extent.rows };
                for row in 0..rows {
                    s.store(s.splat(*source.at(row, 0)), splats.at(row, 0));
                }
                return splats;
            }
            (DType::F16, false, 1) => convert::widen(s, source, target, extent),
            (DType::U8, false, 1) => convert::from_bytes(s, source, target, extent),
            (_, true, _) => load_integers(source, dtype, target, extent),
            (_, false, _) => with_number!(dtype, T => each_element([source], target, extent, |[x]| T::to_float(x))),
        }
    }
    target
}

/// # Safety
/// `source` holds `dtype`, and `target` has room for `i64`, for `extent`.
#[inline(never)]
unsafe fn load_integers(source: Block, dtype: DType, target: Block, extent: Extent) {
    // SAFETY: the caller's contract.
    unsafe { with_number!(dtype, T => each_element([source], target, extent, |[x]| T::to_integer(x))) }
}

/// # Safety
/// `source` holds `i64`, and `target` has room for `dtype`, for `extent`.
#[inline(never)]
unsafe fn store_integers(source: Block, dtype: DType, target: Block, extent: Extent) {
    // SAFETY: the caller's contract.
    unsafe { with_number!(dtype, T => each_element([source], target, extent, |[x]| T::from_integer(x))) }
}

/// # Safety
/// All blocks hold `i64` for `extent`.
#[inline(never)]
unsafe fn on_integers(function: Binary, sources: [Block; 2], target: Block, extent: Extent) {
    // SAFETY: the caller's contract.
    unsafe { each_element(sources, target, extent, |[a, b]| function.on_integers(a, b)) }
}

/// # Safety
/// `test` holds `f32`, and the others `i64`, for `extent`.
#[inline(never)]
unsafe fn select_integers([test, a, b]: [Block; 3], target: Block, extent: Extent) {
    for row in 0..extent.rows {
        for column in 0..extent.columns {
            // SAFETY: the row and the column lie within `extent`.
            unsafe {
                let chosen = if *test.at::<f32>(row, column) == 0.0 { b } else { a };
                *target.at::<i64>(row, column) = *chosen.at(row, column);
            }
        }
    }
}

/// # Safety
/// `source` holds the type that `from_integer` says, and `target` is another register.
#[inline(never)]
unsafe fn cast(source: Block, from_integer: bool, dtype: DType, target: Block, extent: Extent) {
    let (low, high) = dtype.limits();
    let unused_bits = 64 - 8 * dtype.size();
    let half = |x: f32| half::f16::from_f32(x).to_f32();
    // SAFETY: the caller's contract; a register holds a block of either type.
    unsafe {
        match (from_integer, dtype) {
            (true, DType::Bool) => each_element([source], target, extent, |[x]: [i64; 1]| f32::from(x != 0)),
            (true, DType::F16) => each_element([source], target, extent, |[x]: [i64; 1]| half(x as f32)),
            (true, DType::F32 | DType::F64) => each_element([source], target, extent, |[x]: [i64; 1]| x as f32),
            (true, _) if low == 0 => each_element([source], target, extent, |[x]: [i64; 1]| x & high),
            (true, _) => each_element([source], target, extent, |[x]: [i64; 1]| x << unused_bits >> unused_bits),
            (false, DType::Bool) => each_element([source], target, extent, |[x]: [f32; 1]| f32::from(x != 0.0)),
            (false, DType::F16) => each_element([source], target, extent, |[x]| half(x)),
            (false, DType::F32 | DType::F64) => each_element([source], target, extent, |[x]: [f32; 1]| x),
            (false, _) => each_element([source], target, extent, |[x]: [f32; 1]| (x as i64).max(low).min(high)),
        }
    }
}

impl Kernel for Map {
    fn name(&self) -> &'static str {
        if self.has_doubles() { "float64-map" } else { "fused-map" }
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let grid = Extent {
            rows: self.rows.size.div_ceil(self.block.rows),
            columns: self.columns.size.div_ceil(self.block.columns),
        };
        let cost = self.block.columns * self.block.rows.min(self.rows.size) * self.program.len() / 3;
        spread(workers, self.outer.len() * grid.rows * grid.columns, cost, &|blocks, scratch| {
            let registers = self.scratch.registers.within(scratch);
            if self.has_doubles() {
                for index in blocks {
                    let (operands, extent) = self.block(index, grid, inputs, output);
                    // SAFETY: as in `blocks`; tasks have separate ones.
                    unsafe { self.evaluate_doubles(&operands, extent, registers) };
                }
                return;
            }
            // SAFETY: `run`'s contract; tasks have separate blocks.
            unsafe { with_simd!(self.cpu, s => self.blocks(s, inputs, output, grid, blocks, registers)) };
        });
        Ok(None)
    }
}
