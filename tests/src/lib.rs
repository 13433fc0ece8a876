//! What the tests and the fuzzers share: a plain tensor, ways to write and run graphs, and sample models.

pub mod fuzz;
pub mod random_graph;
pub mod ranged_graph;
pub mod recurrences;
pub mod samples;
mod tensor;

pub use edge_compiler::onnx::Attribute::{Float, Floats, Graph, Int, Ints, Text};
pub use edge_compiler::onnx::Writer;
use edge_engine::{Model, Options, PoolOptions, Precision, Result, Session};

pub use edge_vocabulary::DType;
pub use edge_vocabulary::KernelSet;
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

/// The `.edge` file for a set of kernels, which this processor need not have.
pub fn compiled_for(set: KernelSet, onnx: &[u8], precision: Option<Precision>) -> Vec<u8> {
    let source = edge_compiler::onnx::Source::new(onnx.to_vec(), None).unwrap();
    let options = edge_compiler::Options { precision, ..Default::default() };
    let compiled = edge_compiler::compile(&source, &options, edge_boards::Target::cpu(set)).unwrap();
    let mut file = Vec::new();
    edge_plan::file::write(&compiled.program, &compiled.weights, &mut file).unwrap();
    file
}

#[track_caller]
pub fn run_once(file: &[u8], inputs: &[&Tensor]) -> Vec<Tensor> {
    run(&mut session(&open(file).unwrap(), 1), inputs).unwrap()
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
    let read = |output: edge_engine::Output| Tensor { shape: output.shape().to_vec(), values: output.to_numbers() };
    Ok((0..).map_while(|position: usize| session.output(position).ok()).map(read).collect())
}

/// As [`run`], at the inputs' own shapes.
pub fn run_at(session: &mut Session, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    for (position, input) in inputs.iter().enumerate() {
        session.set_shape(position, &input.shape)?;
    }
    run(session, inputs)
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
