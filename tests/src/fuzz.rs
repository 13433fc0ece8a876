//! The fuzzers' bodies and seeds. Any input may end in an error; none may panic, crash or hang.

use edge_boards::Target;
use edge_compiler::onnx::Source;
use edge_engine::{Frame, Model, Options, PixelFormat, Pool};
use edge_plan::file;

use crate::random_graph::random_graph;
use crate::{KernelSet, samples};

/// As firmware would, the fuzzers ask what a model needs before they make a session.
const MEMORY_BUDGET: usize = 64 << 20;
const PAGE: usize = 64 << 10;

fn exercise(model: &Model) {
    let need = model.memory_need(1);
    let _described = (model.steps(), model.outputs());
    if need.arena_bytes.saturating_add(need.scratch_bytes) > MEMORY_BUDGET {
        return;
    }
    let Ok(mut session) = model.session(&Pool::single_threaded()) else { return };
    for batch in model.batches() {
        let _ = session.set_batch(batch);
        for position in 0..model.inputs().len() {
            let frame = Frame::packed(PixelFormat::Grey, 2, 2, &[255, 0, 0, 0]).unwrap();
            let _ = session.input(position).and_then(|mut input| input.fill_from(&frame));
        }
        if session.run().is_ok() {
            (0..model.outputs().len())
                .for_each(|position| _ = session.output(position).map(|output| output.as_bytes().len()));
        }
    }
}

/// Opens and runs a whole file of either kind. Tells whether it opened.
pub fn any_file(bytes: &[u8]) -> bool {
    Options::default().raw_pixels(true).from_owned(bytes.to_vec()).inspect(exercise).is_ok()
}

/// `bytes` are a program's length in two bytes, the program, and the weights. They get a header with the right
/// checksum, so that they reach the verifier.
pub fn edge_contents(bytes: &[u8]) -> bool {
    let Some((length, rest)) = bytes.split_first_chunk() else { return false };
    let (program, weights) = rest.split_at(usize::from(u16::from_le_bytes(*length)).min(rest.len()));
    // Files of version 1 take a path of their own.
    any_file(&file_of_version(1, program, weights)) | any_file(&edge_file(program, weights))
}

pub fn edge_file(program: &[u8], weights: &[u8]) -> Vec<u8> {
    file_of_version(file::VERSION, program, weights)
}

fn file_of_version(version: u32, program: &[u8], weights: &[u8]) -> Vec<u8> {
    let mut whole = [&b"\x89EDGE\r\n\x1a"[..], &version.to_le_bytes(), &[0; 4]].concat();
    let offset = (file::HEADER_BYTES + program.len()).next_multiple_of(PAGE);
    whole.extend(
        [program.len(), offset, weights.len(), file::checksum(weights) as usize]
            .into_iter()
            .flat_map(|field| (field as u64).to_le_bytes()),
    );
    whole.extend(program);
    file::seal(&mut whole);
    whole.resize(offset, 0);
    whole.extend(weights);
    whole
}

pub fn onnx_seeds() -> Vec<Vec<u8>> {
    [samples::sampler(), samples::detector().0].into_iter().chain((0..20).map(|seed| random_graph(seed).0)).collect()
}

/// For [`edge_contents`]. Some are packed for other processors.
pub fn edge_seeds() -> Vec<Vec<u8>> {
    let compile = |(onnx, &kernels): (Vec<u8>, &KernelSet)| {
        let source = Source::new(onnx, None).unwrap();
        let compiled = edge_compiler::compile(&source, &Default::default(), Target::cpu(kernels)).unwrap();
        let program = file::encode(&compiled.program);
        [&(program.len() as u16).to_le_bytes()[..], &program, &compiled.weights].concat()
    };
    onnx_seeds()
        .into_iter()
        .zip([KernelSet::Portable, KernelSet::Neon].iter().cycle())
        .map(compile)
        .chain(old_seeds())
        .collect()
}

fn old_seeds() -> [Vec<u8>; 2] {
    let fixtures: [&[u8]; 2] =
        [include_bytes!("../fixtures/version-1-int8.edge"), include_bytes!("../fixtures/version-1-counts.edge")];
    fixtures.map(|bytes| {
        let program = &bytes[file::HEADER_BYTES..file::front_bytes(bytes)];
        let weights = &bytes[file::read(bytes, bytes.len()).unwrap().1.range];
        [&(program.len() as u16).to_le_bytes()[..], program, weights].concat()
    })
}
