//! What the tests and the fuzzers share: a plain tensor, ways to write and run graphs, and sample models.

pub mod fuzz;
pub mod random_graph;
pub mod samples;
mod tensor;

pub use edge_compiler::onnx::Attribute::{Float, Graph, Int, Ints, Text};
pub use edge_compiler::onnx::Writer;
use edge_engine::{ElementType, Model, Options, PoolOptions, Result, Session};
pub use edge_kernels_cpu::{DType, KernelSet};
pub use fastrand::Rng;
pub use tensor::{Tensor, indices};

pub const OPSET: i64 = 20;

/// `node!(writer, "Conv", [x, weights], strides = Ints(&[2, 2]))` adds a node, and gives its result's name.
#[macro_export]
macro_rules! node {
    ($writer:expr, $operator:expr, [$($input:expr),*] $(, $name:ident = $value:expr)* $(,)?) => {{
        let inputs: &[String] = &[$($input.to_string()),*];
        let inputs: Vec<&str> = inputs.iter().map(String::as_str).collect();
        $writer.node($operator, &inputs, [$((stringify!($name), $value)),*])
    }};
}

pub fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// The file of a graph with these outputs.
pub fn finish(mut writer: Writer, outputs: &[&str]) -> Vec<u8> {
    outputs.iter().for_each(|output| writer.output(output));
    writer.finish(OPSET)
}

/// A writer with one float input for each tensor, named `x0`, `x1` and so on.
pub fn writer_for(inputs: &[&Tensor]) -> Writer {
    let mut writer = Writer::default();
    for (position, input) in inputs.iter().enumerate() {
        writer.input(&format!("x{position}"), DType::F32, &signed(&input.shape));
    }
    writer
}

pub fn open(file: &[u8]) -> Result<Model> {
    Options::default().from_owned(file.to_vec())
}

pub fn session(model: &Model, threads: usize) -> Session {
    model.session(&PoolOptions::default().threads(threads).build().unwrap()).unwrap()
}

/// Runs once on float inputs, and gives every output.
pub fn run(session: &mut Session, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    for (position, input) in inputs.iter().enumerate() {
        session.input(position)?.copy_from(&input.floats())?;
    }
    session.run()?;
    let read = |output: edge_engine::Output| {
        let values = match output.element_type() {
            ElementType::F32 => output.as_slice::<f32>()?.iter().map(|&value| value.into()).collect(),
            ElementType::F16 => output.as_slice::<half::f16>()?.iter().map(|&value| value.into()).collect(),
            ElementType::I64 => output.as_slice::<i64>()?.iter().map(|&value| value as f64).collect(),
            ElementType::I32 => output.as_slice::<i32>()?.iter().map(|&value| value.into()).collect(),
            ElementType::I8 => output.as_slice::<i8>()?.iter().map(|&value| value.into()).collect(),
            _ => output.as_slice::<u8>()?.iter().map(|&value| value.into()).collect(),
        };
        Ok(Tensor { shape: output.shape().to_vec(), values })
    };
    (0..).map_while(|position: usize| session.output(position).ok()).map(read).collect()
}

/// Checks that a result is an error whose text has all of these parts.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// How many seeded cases a property test tries: `quick`, times `CASES` if that is set.
pub fn cases(quick: u64) -> std::ops::Range<u64> {
    0..(quick as f64 * std::env::var("CASES").map_or(1.0, |factor| factor.parse().unwrap())) as u64
}
