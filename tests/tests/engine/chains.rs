//! Chains against the same layers as separate steps. The caches are made small, so that small images are chained.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use edge_boards::Target;
use edge_compiler::onnx::Source;
use edge_compiler::{Compiled, Options, ShapeSpec};
use edge_engine::{PoolOptions, Precision};
use edge_kernels_cpu::Cpu;
use edge_plan::{Program, Stage};
use edge_tests::*;
use edge_vocabulary::Caches;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Numbers {
    Floats,
    Halves,
    Bytes,
}

pub struct Network<'a> {
    pub w: Writer,
    pub random: &'a mut Rng,
    pub numbers: Numbers,
}

impl Network<'_> {
    pub fn rounded(&mut self, x: String) -> String {
        if self.numbers != Numbers::Bytes {
            return x;
        }
        let scale = self.w.floats(&[], &[1.0 / 64.0]);
        let zero = self.w.constant(DType::U8, &[], &[100u8]);
        node!(self.w, "DequantizeLinear", [node!(self.w, "QuantizeLinear", [x, scale, zero]), scale, zero])
    }

    /// The window is for the height. With a stride of one, the image keeps its size.
    pub fn layer(&mut self, x: &str, [inputs, outputs, groups]: [usize; 3], size: usize, strides: [i64; 2]) -> String {
        let shape = signed(&[outputs, inputs / groups, size, 1 + size / 3 * 2]);
        let count = shape.iter().product::<i64>() as usize;
        let codes: Vec<_> = (0..count).map(|_| self.random.i8(-100..=100)).collect();
        let scale = 0.02 / ((count / outputs) as f32).sqrt();
        let weights = if self.numbers == Numbers::Bytes {
            node!(
                self.w,
                "DequantizeLinear",
                [self.w.constant(DType::I8, &shape, &codes), self.w.floats(&[], &[scale])]
            )
        } else {
            self.w.floats(&shape, &codes.iter().map(|&code| f32::from(code) * scale).collect::<Vec<_>>())
        };
        let dilation = self.random.i64(1..3);
        let padding = (size as i64 - 1) * dilation;
        let above = self.random.i64(0..=padding);
        let beside = size as i64 / 3;
        node!(
            self.w,
            "Conv",
            [x, weights],
            group = Int(groups as i64),
            strides = Ints(&strides),
            dilations = Ints(&[dilation, 1]),
            pads = Ints(&[above, beside, padding - above, beside]),
        )
    }
}

/// Its input has free sizes, which the tensor binds.
fn random_network(random: &mut Rng, numbers: Numbers) -> (Vec<u8>, Tensor) {
    let shape = [random.usize(1..3), 16, random.usize(50..90), random.usize(3..12)];
    let input = Tensor::random(random, &shape, 1.0);
    let mut n = Network { w: Writer::default(), random, numbers };
    let image = n.w.input("x0", DType::F32, &[-1, 16, -2, -3]);
    let start = n.rounded(image);
    let mut x = start.clone();
    let mut channels = shape[1];
    let layers = n.random.usize(2..6);
    let strided = n.random.usize(..2 * layers);
    for layer in 0..layers {
        let stride = if layer == strided { n.random.i64(2..4) } else { 1 };
        let size = pick(n.random, &[1, 2, 3, 3, 5]);
        let wider = pick(n.random, &[16, 20, 48]);
        x = match n.random.u8(..6) {
            0 => node!(
                n.w,
                "MaxPool",
                [x],
                kernel_shape = Ints(&[3, 3]),
                strides = Ints(&[stride, 1]),
                pads = Ints(&[1; 4])
            ),
            1 | 2 => n.layer(&x, [channels; 3], size, [stride, 1]),
            3 => n.layer(&x, [channels, channels, 2], size, [stride, 1]),
            _ => n.layer(&x, [std::mem::replace(&mut channels, wider), wider, 1], size.min(2), [stride, 1]),
        };
        x = if n.random.bool() { node!(n.w, "Relu", [x]) } else { x };
        x = n.rounded(x);
    }
    x = n.layer(&x, [channels, shape[1], 1], 1, [1, 1]);
    if strided >= layers {
        x = node!(n.w, "Add", [x, start]);
    }
    let y = n.rounded(x);
    (finish(n.w, &[&y]), input)
}

fn compiled(file: &[u8], options: &Options, cpu: Cpu) -> Compiled {
    let target = Target { processor: cpu.processor(), ..Target::PORTABLE };
    edge_compiler::compile(&Source::new(file.to_vec(), None).unwrap(), options, target).unwrap()
}

fn opened(Compiled { program, weights, .. }: Compiled, cpu: Cpu) -> edge_plan::Result<Arc<edge_runtime::Model>> {
    let verified = edge_plan::verify(program, weights.len())?;
    edge_runtime::Model::new(verified, weights.into(), cpu).map(Arc::new)
}

fn with_cache(set: KernelSet, kibibytes: usize) -> Cpu {
    Cpu::new(set, Caches { l1: 1 << 10, l2: kibibytes << 10 }).unwrap()
}

#[test]
fn a_chain_gives_the_same_numbers_as_its_separate_layers() {
    let sets: Vec<_> = KernelSet::available().collect();
    let mut reached = BTreeSet::new();
    for case in cases(180) {
        let random = &mut Rng::with_seed(case);
        let numbers = [Numbers::Floats, Numbers::Halves, Numbers::Bytes][case as usize % 3];
        let (file, input) = random_network(random, numbers);
        let precision = (numbers == Numbers::Halves).then_some(Precision::Fp16);
        let target = with_cache(pick(random, &sets), if numbers == Numbers::Floats { 24 } else { 10 });
        // Where the sets differ, each stage's weights are repacked.
        let cpu = with_cache(pick(random, &sets), pick(random, &[1, 16, 512]));
        let is_counted = case % 2 == 1;
        let range = |axis: usize| {
            let size = input.shape[axis];
            if is_counted { [1, size, 1, 1][axis]..=size * [1, 1, 2, 2][axis] } else { size..=size }
        };
        let shapes = BTreeMap::from([("x0".into(), ShapeSpec((0..4).map(range).collect()))]);
        let plan = |separate_layers| {
            compiled(
                &file,
                &Options { precision, separate_layers, shapes: shapes.clone(), ..Options::default() },
                target,
            )
        };

        let chained = plan(false);
        for step in chained.program.plans[0].steps.iter().filter(|step| step.stages.len() > 1) {
            reached.insert((numbers, if is_counted { "counted" } else { "chain" }));
            reached.extend(step.inputs[1].buffer.map(|_| (numbers, "residual")));
            reached.extend(step.stages.iter().find(|stage| stage.is_max_pool).map(|_| (numbers, "pool")));
        }
        let chained = opened(chained, cpu).unwrap_or_else(|error| panic!("case {case}: {error}"));
        let separate = opened(plan(true), cpu).unwrap();
        let work = |model: &edge_runtime::Model| {
            model
                .steps(model.program().plans[0].batch as usize)
                .unwrap()
                .iter()
                .map(|step| step.multiply_adds)
                .sum::<u64>()
        };
        assert_eq!(work(&chained), work(&separate));

        let mut sessions = [(&separate, 1), (&chained, 1), (&chained, random.usize(2..6))]
            .map(|(model, threads)| model.session(&PoolOptions::default().threads(threads).build().unwrap()).unwrap());
        let other_shape: Vec<_> = (0..4).map(|axis| random.usize(range(axis))).collect();
        for input in [&input, &Tensor::random(random, &other_shape, 1.0)] {
            let [expected, results @ ..] = sessions.each_mut().map(|session| run_at(session, &[input]).unwrap());
            assert!(results.iter().all(|result| *result == expected), "case {case} differs at {:?}", input.shape);
        }
    }
    assert!(reached.len() == 12 || cases(1).is_empty(), "only {reached:?} were made");
}

/// Expands, filters and projects.
fn inverted_block() -> Vec<u8> {
    let random = &mut Rng::with_seed(0);
    let input = Tensor::random(random, &[1, 16, 64, 16], 1.0);
    let mut n = Network { w: writer_for(&[&input]), random, numbers: Numbers::Floats };
    let wide = n.layer("x0", [16, 96, 1], 1, [1, 1]);
    let filtered = n.layer(&wide, [96; 3], 3, [1, 1]);
    let y = n.layer(&filtered, [96, 16, 1], 1, [1, 1]);
    finish(n.w, &[&y])
}

#[test]
fn layers_are_chained_only_where_their_results_outgrow_the_cache() {
    let plan =
        |kibibytes| compiled(&inverted_block(), &Options::default(), with_cache(KernelSet::best(), kibibytes)).program;
    let longest = |program: &Program| program.plans[0].steps.iter().map(|step| step.stages.len()).max();
    let small = plan(128);
    let large = plan(2048);
    assert_eq!([&small, &large].map(longest), [Some(3), Some(1)]);
    assert!(4 * small.plans[0].arena_bytes < large.plans[0].arena_bytes);
    assert_eq!([small, large].map(|program| program.features.contains(&"chains".into())), [true, false]);
}

#[test]
fn a_chain_whose_stages_disagree_is_refused() {
    type Damage = fn(&mut Vec<Stage>);
    let cpu = with_cache(KernelSet::best(), 128);
    let damages: [(Damage, &str); 8] = [
        (|stages| stages[0].result = None, "has a result"),
        (|stages| stages[0].is_max_pool = true, "no convolution"),
        (|stages| stages[1].is_max_pool = true, "wrong number of weights"),
        (|stages| stages[0].result.as_mut().unwrap().dims[4] = 192, "misshapen"),
        (|stages| stages[0].result.as_mut().unwrap().dims[2] = u64::MAX, "too many elements"),
        (|stages| stages[0].result.as_mut().unwrap().dims[2] = 0, "empty"),
        (|stages| stages[1].conv.window.pad[1] = 40, "padding alone"),
        (|stages| stages[1].weights.truncate(1), "wrong number of weights"),
    ];
    for (damage, cause) in damages {
        let mut plan = compiled(&inverted_block(), &Options::default(), cpu);
        damage(&mut plan.program.plans[0].steps.iter_mut().find(|step| step.stages.len() > 1).unwrap().stages);
        assert_refused(opened(plan, cpu), &[cause]);
    }
}
