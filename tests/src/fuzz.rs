//! The fuzzers' bodies and seeds. Any input may end in an error; none may panic, crash or hang.

use std::ops::RangeInclusive;

use edge_boards::Target;
use edge_compiler::onnx::Source;
use edge_engine::{Frame, Model, Options, PixelFormat, Pool, Region};
use edge_plan::file;

use crate::random_graph::random_graph;
use crate::ranged_graph::ranged_graph;
use crate::recurrences::{looped, one_trip};
use crate::{KernelSet, samples};

/// As firmware would, the fuzzers ask what a model needs before they make a session.
const MEMORY_BUDGET: usize = 64 << 20;
const TRIP_BUDGET: u64 = 1000;
const PAGE: usize = 64 << 10;
const STATE_LENGTHS: RangeInclusive<usize> = 1..=6;
const RANGES: [(&str, RangeInclusive<usize>); 3] = [("free1", 1..=2), ("free2", 2..=14), ("free3", 4..=24)];

fn exercise(model: &Model) {
    let need = model.memory_need(1);
    let _described = (model.outputs(), model.states());
    let is_endless = model.steps().iter().any(|step| step.trips > TRIP_BUDGET);
    if is_endless || need.arena_bytes.saturating_add(need.scratch_bytes) > MEMORY_BUDGET {
        return;
    }
    let Ok(mut session) = model.session(&Pool::single_threaded()) else { return };
    let inputs = model.inputs();
    for quarters in [0, 1, 4] {
        for (position, input) in inputs.iter().enumerate() {
            let between = |(&least, &most): (&usize, &usize)| least + most.saturating_sub(least) / 4 * quarters;
            let _ = session
                .set_shape(position, &input.shape.iter().zip(&input.largest_shape).map(between).collect::<Vec<_>>());
        }
        for position in 0..inputs.len() {
            let frame = Frame::packed(PixelFormat::Grey, 2, 2, &[255, 0, 0, 0]).unwrap();
            let part = Region::rectangle(-1.0, 0.5, 9.0, 2.0).turned(30.0);
            let frame = if quarters == 1 { frame.region(part).unwrap() } else { frame };
            let _ = session.input(position).and_then(|mut input| input.fill_from(&frame));
        }
        if session.run().is_ok() {
            (0..model.outputs().len())
                .for_each(|position| _ = session.output(position).map(|output| output.as_bytes().len()));
        }
        let _ = session.detections().map(Iterator::count);
        let _ = session.read_state(quarters, &mut [0; 4096]);
        let _ = session.truncate_state(quarters);
    }
}

/// Opens and runs a whole file of either kind. Tells whether it opened.
pub fn any_file(bytes: &[u8]) -> bool {
    let options = Options::default().raw_pixels(true);
    let with_state = options.clone().dimension("free1", STATE_LENGTHS).state("new.*", "old.*");
    let open = |options: &Options| options.from_owned(bytes.to_vec());
    let model = open(&options.clone().detections(Default::default()))
        .or_else(|_| open(&options))
        .or_else(|_| open(&with_state))
        .or_else(|_| open(&with_ranges(options)));
    model.inspect(exercise).is_ok()
}

/// For the dimensions of the seeds that have free ones.
fn with_ranges(options: Options) -> Options {
    RANGES.into_iter().fold(options, |options, (name, range)| options.dimension(name, range))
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
    fixed_seeds().chain(ranged_seeds()).chain(state_seeds()).collect()
}

fn fixed_seeds() -> impl Iterator<Item = Vec<u8>> {
    let samples = [samples::sampler(), samples::detector().0, samples::recurrent_attention().0, samples::stock_yolo()];
    samples.into_iter().chain((0..20).map(|seed| random_graph(seed).0)).chain((0..8).map(|seed| looped(seed, 3)))
}

fn state_seeds() -> impl Iterator<Item = Vec<u8>> {
    (0..4).map(one_trip)
}

fn ranged_seeds() -> impl Iterator<Item = Vec<u8>> {
    let can_run = |file: &Vec<u8>| with_ranges(Options::default()).from_owned(file.clone()).is_ok();
    (0..16).map(|seed| ranged_graph(seed, seed % 4 == 0).file).filter(can_run)
}

/// For [`edge_contents`]. Some are packed for other processors.
pub fn edge_seeds() -> Vec<Vec<u8>> {
    let fixed = edge_compiler::Options::default();
    let ranged =
        edge_compiler::Options { dimensions: RANGES.map(|(name, range)| (name.into(), range)).into(), ..fixed.clone() };
    let with_state = edge_compiler::Options {
        dimensions: [("free1".into(), STATE_LENGTHS)].into(),
        states: vec![("new.*".into(), "old.*".into())],
        ..fixed.clone()
    };
    let compile = |((onnx, options), &kernels): ((Vec<u8>, _), &KernelSet)| {
        let source = Source::new(onnx, None).unwrap();
        let compiled = edge_compiler::compile(&source, options, Target::cpu(kernels)).unwrap();
        let program = file::encode(&compiled.program);
        [&(program.len() as u16).to_le_bytes()[..], &program, &compiled.weights].concat()
    };
    fixed_seeds()
        .map(|onnx| (onnx, &fixed))
        .chain(ranged_seeds().map(|onnx| (onnx, &ranged)))
        .chain(state_seeds().map(|onnx| (onnx, &with_state)))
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
