//! A graph of one node, the data that it is fed, and the results that it should give.

use std::fmt;
use std::ops::{Deref, Range, RangeInclusive};

use edge_compiler::onnx::proto;
use edge_engine::{Options, Output, Session};
use edge_tests::{DType, KernelSet, Rng, Tensor, Writer, session, signed};

/// Operators, each with the function that writes a case of it. An operator may have several lines.
pub type Cases = &'static [(&'static str, fn(&mut Case))];

/// The error allowed in a float, as a fraction of the larger of one and its magnitude.
const FLOAT_TOLERANCE: f64 = 1e-5;

/// Half a step, and a little more because float32 may fall on either side of a near tie.
const ROUNDING_TOLERANCE: f64 = 0.501;

/// `apply!(c, [x, y], axis = Int(1))` adds the node of the case's operator.
macro_rules! apply {
    ($case:expr, $($rest:tt)*) => {{
        edge_tests::node!($case.writer, $case.operator, $($rest)*);
    }};
}
pub(crate) use apply;

/// A tensor of the graph. It displays as its name, and dereferences to its values.
pub struct Operand {
    pub name: String,
    tensor: Tensor,
}

impl Deref for Operand {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

pub fn tensor<T: Copy + Into<f64>>(shape: &[usize], values: &[T]) -> Tensor {
    assert_eq!(shape.iter().product::<usize>(), values.len());
    Tensor { shape: shape.to_vec(), values: values.iter().map(|&value| value.into()).collect() }
}

/// The sum of a term over `0..count`.
pub fn sum(count: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..count).map(term).sum()
}

pub struct Case {
    pub operator: &'static str,
    pub writer: Writer,
    pub opset: i64,
    random: Rng,
    inputs: Vec<Vec<u8>>,
    results: Vec<Expected>,
    skipped: usize,
}

/// Writing a case.
impl Case {
    pub fn new(operator: &'static str, write: fn(&mut Self)) -> Self {
        let mut case = Self {
            operator,
            writer: Writer::default(),
            opset: 21,
            random: Rng::with_seed(1),
            inputs: Vec::new(),
            results: Vec::new(),
            skipped: 0,
        };
        write(&mut case);
        case
    }

    pub fn input(&mut self, dtype: DType, tensor: Tensor) -> Operand {
        let name = self.writer.input(&format!("x{}", self.inputs.len()), dtype, &signed(&tensor.shape));
        self.inputs.push(bytes(dtype, &tensor));
        Operand { name, tensor }
    }

    pub fn constant(&mut self, dtype: DType, tensor: Tensor) -> Operand {
        let name = self.writer.constant(dtype, &signed(&tensor.shape), &bytes(dtype, &tensor));
        Operand { name, tensor }
    }

    /// An input of these values.
    pub fn given<T: Copy + Into<f64>>(&mut self, dtype: DType, shape: &[usize], values: &[T]) -> Operand {
        self.input(dtype, tensor(shape, values))
    }

    /// An input of random floats of both signs.
    pub fn floats(&mut self, shape: &[usize]) -> Operand {
        self.floats_in(shape, -2.0..2.0)
    }

    pub fn floats_in(&mut self, shape: &[usize], range: Range<f32>) -> Operand {
        let values = Tensor::from_fn(shape, |_| (range.start + (range.end - range.start) * self.random.f32()).into());
        self.input(DType::F32, values)
    }

    /// An input of random integers.
    pub fn integers(&mut self, dtype: DType, shape: &[usize], range: RangeInclusive<i32>) -> Operand {
        let values = self.draw_integers(shape, range);
        self.input(dtype, values)
    }

    pub fn draw_integers(&mut self, shape: &[usize], range: RangeInclusive<i32>) -> Tensor {
        Tensor::from_fn(shape, |_| self.random.i32(range.clone()).into())
    }

    /// A constant of random floats.
    pub fn weights(&mut self, shape: &[usize]) -> Operand {
        let values = Tensor::random(&mut self.random, shape, 1.0);
        self.constant(DType::F32, values)
    }

    pub fn scalar(&mut self, dtype: DType, value: impl Into<f64>) -> Operand {
        self.constant(dtype, tensor(&[], &[value.into()]))
    }

    /// A constant list of sizes or axes.
    pub fn list(&mut self, values: &[i64]) -> String {
        self.writer.integers(values)
    }

    /// Gives the node an attribute of a kind that `apply!` cannot write.
    pub fn add_attribute(&mut self, attribute: proto::Attribute) {
        self.node().attribute.push(attribute);
    }

    /// The node's next result is these floats.
    pub fn expect(&mut self, values: Tensor) {
        self.expect_as(DType::F32, values);
    }

    /// The node's next result has this type. Unless that is float32, it must be exact.
    pub fn expect_as(&mut self, dtype: DType, values: Tensor) {
        let tolerance = if dtype == DType::F32 { Tolerance::Float } else { Tolerance::Exact };
        self.add_result(Expected { dtype, values, tolerance });
    }

    /// The node's next result is the integers nearest to these values.
    pub fn expect_rounded(&mut self, dtype: DType, values: Tensor) {
        self.add_result(Expected { dtype, values, tolerance: Tolerance::Rounding });
    }

    /// The node's next result is not compared.
    pub fn skip_result(&mut self) {
        self.skipped += 1;
    }

    fn add_result(&mut self, expected: Expected) {
        let position = self.results.len() + self.skipped;
        let name = format!("y{position}");
        // The writer gave the node a first result, which this name may replace.
        self.node().output.resize(position, String::new());
        self.node().output.push(name.clone());
        self.writer.output(&name);
        self.results.push(expected);
    }

    fn node(&mut self) -> &mut proto::Node {
        let operator = self.operator;
        self.writer.graph.node.last_mut().unwrap_or_else(|| panic!("a case of {operator} has no node"))
    }
}

/// Judging a case.
impl Case {
    /// Whether a node of its operator gives a result that is compared, or a sequence that a later node reads.
    pub fn checks_its_operator(&self) -> bool {
        let graph = &self.writer.graph;
        let is_compared = |node: &proto::Node| graph.output.iter().any(|output| node.output.contains(&output.name));
        let is_read = |node: &proto::Node| {
            node.op_type.contains("Sequence") && graph.node.iter().any(|later| later.input.contains(&node.output[0]))
        };
        graph.node.iter().any(|node| node.qualified_type() == self.operator && (is_compared(node) || is_read(node)))
    }

    /// Runs it on every set of kernels that this processor has, and describes the first fault.
    pub fn check(self) -> Result<(), String> {
        let file = self.writer.finish(self.opset);
        for set in KernelSet::available() {
            let describe = |error: edge_engine::Error| format!("on {}, {error}", set.name());
            let session = run(&file, set, &self.inputs).map_err(describe)?;
            for (position, expected) in self.results.iter().enumerate() {
                let output = session.output(position).map_err(describe)?;
                expected.compare(&output).map_err(|fault| format!("on {}, result {position} {fault}", set.name()))?;
            }
        }
        Ok(())
    }
}

fn run(file: &[u8], set: KernelSet, inputs: &[Vec<u8>]) -> edge_engine::Result<Session> {
    let model = Options::default().kernels(set.name()).from_owned(file.to_vec())?;
    let mut session = session(&model, 1);
    for (position, bytes) in inputs.iter().enumerate() {
        session.input(position)?.as_mut_bytes().copy_from_slice(bytes);
    }
    session.run()?;
    Ok(session)
}

fn bytes(dtype: DType, tensor: &Tensor) -> Vec<u8> {
    let encode = |&value: &f64| match dtype {
        DType::F32 => (value as f32).to_le_bytes().to_vec(),
        DType::F64 => value.to_le_bytes().to_vec(),
        DType::I64 => (value as i64).to_le_bytes().to_vec(),
        DType::I32 => (value as i32).to_le_bytes().to_vec(),
        DType::U32 => (value as u32).to_le_bytes().to_vec(),
        DType::U64 => (value as u64).to_le_bytes().to_vec(),
        DType::I16 | DType::U16 => (value as i32 as u16).to_le_bytes().to_vec(),
        DType::I8 | DType::U8 | DType::Bool => vec![value as i32 as u8],
        DType::F16 => unimplemented!("float16 operands"),
    };
    tensor.values.iter().flat_map(encode).collect()
}

enum Tolerance {
    Exact,
    Float,
    Rounding,
}

struct Expected {
    dtype: DType,
    values: Tensor,
    tolerance: Tolerance,
}

impl Expected {
    fn compare(&self, output: &Output) -> Result<(), String> {
        let shape = &self.values.shape;
        // The engine's public element types and the writer's are two enums, which print alike.
        let got = format!("{}{:?}", output.element_type(), output.shape());
        let wanted = format!("{}{shape:?}", self.dtype);
        if got != wanted {
            return Err(format!("is {got}, not {wanted}"));
        }
        for (at, (got, &wanted)) in output.to_numbers().into_iter().zip(&self.values.values).enumerate() {
            let limit = match self.tolerance {
                Tolerance::Exact => 0.0,
                Tolerance::Float => FLOAT_TOLERANCE * wanted.abs().max(1.0),
                Tolerance::Rounding => ROUNDING_TOLERANCE,
            };
            let agrees = wanted.is_finite() && (got - wanted).abs() <= limit;
            if !agrees {
                return Err(format!("has {got}, not {wanted}, at element {at} of {shape:?}"));
            }
        }
        Ok(())
    }
}
