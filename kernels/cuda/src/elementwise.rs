//! Kernels in which a thread computes one element from a few others.

use std::fmt::Write;

use edge_vocabulary::{Binary, DType, Function, Instruction, Layout, Unary};

use crate::module::File;
use crate::parameters::{Parameters, Work, float, repeating, type_name};
use crate::runs::Runs;
use crate::{Kernel, Tensor};

/// An expression for a function of the float `x`.
pub(crate) fn unary(function: Function, x: &str) -> String {
    let a = float(function.alpha);
    let b = float(function.beta);
    let library = |name: &str| format!("{name}f({x})");
    match function.kind {
        Unary::Clamp => {
            let raised = if function.alpha > f32::NEG_INFINITY { format!("at_least({x}, {a})") } else { x.into() };
            if function.beta < f32::INFINITY { format!("at_most({raised}, {b})") } else { raised }
        }
        Unary::Abs => library("fabs"),
        Unary::Round => library("rint"),
        Unary::Sigmoid => format!("logistic({x})"),
        Unary::Gelu => format!("0.5f * {x} * erfcf(-0.70710678f * {x})"),
        Unary::GeluTanh => format!("{x} * logistic(1.59576912f * ({x} + 0.044715f * {x} * {x} * {x}))"),
        Unary::Swish => format!("{x} * logistic({a} * {x})"),
        Unary::HardSigmoid => format!("clamp({a} * {x} + {b}, 0, 1)"),
        Unary::HardSwish => format!("{x} * clamp({a} * {x} + {b}, 0, 1)"),
        Unary::LeakyRelu => format!("{x} < 0 ? __fmul_rn({a}, {x}) : {x}"),
        Unary::Elu => format!("{x} < 0 ? {a} * expm1f({x}) : {x}"),
        Unary::Softplus => format!("maximum({x}, 0.0f) + log1pf(expf(-fabsf({x})))"),
        Unary::Quantize => format!("fminf(fmaxf(rintf({x} / {a}) + {b}, 0), 255)"),
        Unary::Dequantize => format!("__fmul_rn({x} - {b}, {a})"),
        // The C library has the others under the same names.
        other => library(&format!("{other:?}").to_lowercase()),
    }
}

/// An expression for a function of two floats, or of two integers.
pub(crate) fn binary(function: Binary, is_integer: bool, [a, b]: [&str; 2]) -> String {
    let infix = |sign: &str| format!("{a} {sign} {b}");
    let call = |for_floats: &str, for_integers: &str| {
        format!("{}({a}, {b})", if is_integer { for_integers } else { for_floats })
    };
    let wrapping =
        |sign: &str| if is_integer { format!("wrapped((unsigned long long){a} {sign} {b})") } else { infix(sign) };
    match function {
        Binary::Add => wrapping("+"),
        Binary::Sub => wrapping("-"),
        Binary::Mul => wrapping("*"),
        Binary::Div => call("__fdiv_rn", "quotient"),
        Binary::Min => call("minimum", "minimum"),
        Binary::Max => call("maximum", "maximum"),
        Binary::Pow => call("powf", "power"),
        Binary::Mod => call("modulo", "modulo"),
        Binary::Rem => call("fmodf", "rest_of"),
        Binary::Prelu => format!("{a} < 0 ? {} : {a}", wrapping("*")),
        Binary::Equal => infix("=="),
        Binary::Less => infix("<"),
        Binary::LessEqual => infix("<="),
        Binary::BitAnd => infix("&"),
        Binary::BitOr => infix("|"),
        Binary::BitXor => infix("^"),
        Binary::ShiftLeft => format!("{b} < 0 || {b} > 63 ? 0 : {}", wrapping("<<")),
        Binary::ShiftRight => format!("{a} >> ({b} < 0 || {b} > 63 ? 63 : {b})"),
    }
}

/// Statements that compute one lane of a program from `input0` and so on, and an expression for its result as `dtype`.
pub(crate) fn evaluate(program: &[Instruction], saturates: bool, dtype: DType) -> (String, String) {
    let mut body = String::new();
    let mut is_integer = Vec::<bool>::new();
    let value = |index: usize| format!("v{index}");
    let widen = |integer: bool| if integer { "to_integer" } else { "to_float" };
    for (index, &instruction) in program.iter().enumerate() {
        let (integer, expression) = match instruction {
            Instruction::Load { input, integer } => (integer, format!("{}(input{input}.at[lane])", widen(integer))),
            Instruction::Constant(number) => (false, float(number)),
            Instruction::Unary(function, a) => (false, unary(function, &value(a))),
            Instruction::Binary(function, [a, b]) => {
                (is_integer[a], binary(function, is_integer[a], [&value(a), &value(b)]))
            }
            Instruction::Select([test, a, b]) => (is_integer[a], format!("v{test} != 0 ? v{a} : v{b}")),
            Instruction::Cast(dtype, a) => {
                (dtype.is_integer(), format!("{}(convert<{}>(v{a}))", widen(dtype.is_integer()), type_name(dtype)))
            }
        };
        let _ = write!(body, "\n            const {} v{index} = {expression};", if integer { "Long" } else { "float" });
        is_integer.push(integer);
    }
    let last = program.len() - 1;
    let store = if saturates && !is_integer[last] { "saturate" } else { "convert" };
    (body, format!("{store}<{}>(v{last})", type_name(dtype)))
}

pub fn map(program: &[Instruction], saturates: bool, inputs: &[Tensor], output: &Tensor) -> Kernel {
    let mut parameters = Parameters::default();
    let runs = Runs::new(&mut parameters, &[output].into_iter().chain(inputs).collect::<Vec<_>>());
    let mut loads = String::new();
    for (slot, input) in inputs.iter().enumerate() {
        let _ = write!(loads, "\n        const auto input{slot} = {};", runs.load(slot, type_name(input.dtype)));
    }
    let (body, result) = evaluate(program, saturates, output.dtype);
    let work = Work { elements: runs.count.clone(), cost: 20 * program.len() * runs.length };
    parameters.each("cuda-map", File::Common, work, loads + &runs.store(type_name(output.dtype), &body, &result))
}

/// The type that moves elements as they are.
pub(crate) fn word(dtype: DType) -> String {
    format!("Bits<{}>::Type", dtype.size())
}

/// Each result is `result`, an expression of the input's element `input.at[lane]`.
fn one_to_one(name: &'static str, input: &Tensor, output: &Tensor, result: &str) -> Kernel {
    let mut parameters = Parameters::default();
    let runs = Runs::new(&mut parameters, &[output, input]);
    let word = word(output.dtype);
    let body = format!("const auto input = {};{}", runs.load(0, &word), runs.store(&word, "", result));
    parameters.each(name, File::Common, Work { elements: runs.count.clone(), cost: 20 * runs.length }, body)
}

pub fn copy(input: &Tensor, output: &Tensor) -> Kernel {
    one_to_one("cuda-copy", input, output, "input.at[lane]")
}

pub fn lookup(input: &Tensor, output: &Tensor) -> Kernel {
    one_to_one("cuda-map", input, output, "arguments.in<Byte>(1)[input.at[lane]]")
}

pub fn reflow(input: &Tensor, output: &Tensor) -> Kernel {
    let mut parameters = Parameters::default();
    for (name, layout) in [("at", output), ("from", input)] {
        parameters.offsets_by(name, &(0..layout.rank()).collect::<Vec<_>>(), &layout.extents(), &[&layout.strides]);
    }
    let word = word(output.dtype);
    let body = format!("arguments.out<{word}>()[at0(arguments, at)] = arguments.in<{word}>(0)[from0(arguments, at)];");
    parameters.each("cuda-copy", File::Common, Work { elements: output.elements(), cost: 20 }, body)
}

pub fn interleave([first, second]: [&Tensor; 2], output: &Layout) -> Kernel {
    let mut parameters = Parameters::default();
    let mut pairs = Layout { dims: first.dims.clone(), ..output.clone() };
    if let Some(stride) = pairs.strides.last_mut() {
        *stride = 2;
    }
    parameters.offsets("at", &first.extents(), &[&repeating(&pairs), &repeating(first), &repeating(second)]);
    let word = word(output.dtype);
    let body = format!(
        "auto* to = arguments.out<{word}>() + at0(arguments, at);
        to[0] = arguments.in<{word}>(0)[at1(arguments, at)];
        to[1] = arguments.in<{word}>(1)[at2(arguments, at)];"
    );
    parameters.each("cuda-copy", File::Common, Work { elements: first.elements(), cost: 20 }, body)
}

pub fn resample(axis: usize, input: &Layout, taps: usize, output: &Tensor) -> Kernel {
    let mut parameters = Parameters::default();
    let mut data = input.strides.to_vec();
    let mut table = vec![0; input.rank()];
    data[axis] = 0;
    table[axis] = taps as isize;
    parameters.offsets("at", &output.extents(), &[&output.strides, &data, &table]);
    let body = format!(
        "float sum = 0;
        for (int tap = at2(arguments, at); tap < at2(arguments, at) + {taps}; tap++) {{
            sum += arguments.in<float>(2)[tap] * arguments.in<float>(0)[at1(arguments, at) + arguments.in<int>(1)[tap] * {}];
        }}
        arguments.out<float>()[at0(arguments, at)] = sum;",
        input.strides[axis]
    );
    parameters.each("cuda-resample", File::Common, Work { elements: output.elements(), cost: 20 * taps }, body)
}

pub fn write_count(count: u32) -> Kernel {
    let body = format!("*arguments.out<Long>() = arguments.counts[{count}];");
    Parameters::default().each("cuda-copy", File::Common, Work { elements: 1.into(), cost: 1 }, body)
}
