//! Convolution and pooling against plain loops, on random windows.

use std::collections::BTreeSet;

use edge_tests::*;

use crate::{assert_reached, check};

#[derive(Clone, Debug)]
pub struct Window {
    pub input: Vec<usize>,
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// Before on every axis, then after.
    pub pads: Vec<usize>,
}

impl Window {
    pub fn random(random: &mut Rng, sizes: &[usize], strides: &[usize]) -> Self {
        let rank = pick(random, &[1, 2, 2, 2, 3]);
        let mut list = |choices: &[usize]| (0..rank).map(|_| pick(random, choices)).collect::<Vec<_>>();
        let sizes = list(sizes);
        let strides = list(strides);
        let dilations = list(&[1, 1, 1, 1, 2]);
        let pads = (0..2 * rank).map(|axis| random.usize(..sizes[axis % rank].min(4))).collect();
        let side = |axis: usize| (sizes[axis] - 1) * dilations[axis] + 1 + random.usize(..[18, 11, 3][rank - 1 - axis]);
        Self { input: (0..rank).map(side).collect(), sizes, strides, dilations, pads }
    }

    fn extent(&self, axis: usize) -> usize {
        (self.sizes[axis] - 1) * self.dilations[axis] + 1
    }

    fn padded(&self, axis: usize) -> usize {
        self.input[axis] + self.pads[axis] + self.pads[axis + self.input.len()]
    }

    pub fn output(&self) -> Vec<usize> {
        (0..self.input.len()).map(|axis| (self.padded(axis) - self.extent(axis)) / self.strides[axis] + 1).collect()
    }

    /// Where a tap of the window at `at` lands, if that is within `bounds`.
    fn reach(&self, at: &[usize], tap: &[usize], bounds: &[usize]) -> Option<Vec<usize>> {
        let one = |axis: usize| {
            let place = at[axis] * self.strides[axis] + tap[axis] * self.dilations[axis];
            place.checked_sub(self.pads[axis]).filter(|&place| place < bounds[axis])
        };
        (0..at.len()).map(one).collect()
    }

    pub fn node(&self, w: &mut Writer, operator: &str, inputs: &[&str], numbers: &[(&'static str, i64)]) -> String {
        let lists = [&self.sizes, &self.strides, &self.dilations, &self.pads].map(|list| signed(list));
        let lists =
            ["kernel_shape", "strides", "dilations", "pads"].into_iter().zip(lists.iter().map(|list| Ints(list)));
        w.node(operator, inputs, lists.chain(numbers.iter().map(|&(name, value)| (name, Int(value)))))
    }

    /// `weights` are `[outputs, inputs in a group, window..]`.
    pub fn convolve(&self, x: &Tensor, weights: &Tensor) -> Tensor {
        let outputs = weights.shape[0];
        let inputs = weights.shape[1];
        let pixels = self.input.iter().product::<usize>();
        let taps = indices(&self.sizes).collect::<Vec<_>>();
        let groups = x.shape[1] / inputs;
        let flat = |place: Vec<usize>| place.iter().zip(&self.input).fold(0, |at, (place, size)| at * size + place);
        let places =
            |at: Vec<usize>| taps.iter().map(|tap| self.reach(&at, tap, &self.input).map(flat)).collect::<Vec<_>>();
        let places: Vec<_> = indices(&self.output()).map(places).collect();
        let mut values = Vec::new();
        for (batch, output) in (0..x.shape[0]).flat_map(|batch| (0..outputs).map(move |output| (batch, output))) {
            let data = &x.values[(batch * x.shape[1] + output / (outputs / groups) * inputs) * pixels..];
            let own = &weights.values[output * inputs * taps.len()..];
            values.extend(places.iter().map(|places| {
                let inside = places.iter().enumerate().filter_map(|(tap, place)| Some((tap, (*place)?)));
                let product = |(tap, place), input| data[input * pixels + place] * own[input * taps.len() + tap];
                inside.map(|both| (0..inputs).map(|input| product(both, input)).sum::<f64>()).sum::<f64>()
            }));
        }
        Tensor { shape: [&[x.shape[0], outputs], &self.output()[..]].concat(), values }
    }
}

/// A convolution with a random epilogue, that writes into a join so that its pixels have gaps between them.
pub fn layer(
    random: &mut Rng,
    window: &Window,
    [groups, inputs, outputs]: [usize; 3],
) -> (Vec<u8>, [Tensor; 2], Tensor) {
    let batch = random.usize(1..3);
    let x = Tensor::random(random, &[&[batch, groups * inputs], &window.input[..]].concat(), 1.0);
    let bound = (3.0 / (inputs * window.sizes.iter().product::<usize>()) as f32).sqrt();
    let weights = Tensor::random(random, &[&[groups * outputs, inputs], &window.sizes[..]].concat(), bound);
    let per_channel = |channels: usize| [vec![1, channels], vec![1; window.input.len()]].concat();
    let shift = Tensor::random(random, &per_channel(groups * inputs), 1.0);
    let [bias, slopes] = [(); 2].map(|()| Tensor::random(random, &per_channel(groups * outputs), 1.0));
    let residual = Tensor::random(random, &[&[batch, groups * outputs], &window.output()[..]].concat(), 1.0);
    let combine =
        |a: &Tensor, b: &Tensor, by: fn(f64, f64) -> f64| Tensor::from_fn(&a.shape, |at| by(a.at(at), b.at(at)));

    let mut w = writer_for(&[&x, &residual]);
    let mut name = "x0".to_string();
    let mut y = x.clone();
    if random.u8(..4) == 0 {
        name = node!(w, "Add", [name, shift.store(&mut w)]);
        y = combine(&y, &shift, |a, b| a + b);
    }
    let stored = weights.store(&mut w);
    name = window.node(&mut w, "Conv", &[&name, &stored], &[("group", groups as i64)]);
    y = window.convolve(&y, &weights);
    for stage in (0..5).filter(|_| random.bool()).collect::<Vec<_>>() {
        (name, y) = match (stage, random.bool()) {
            (0, _) => (node!(w, "Add", [name, bias.store(&mut w)]), combine(&y, &bias, |a, b| a + b)),
            (1 | 4, _) => (node!(w, "Add", [name, "x1"]), combine(&y, &residual, |a, b| a + b)),
            (2, _) => (
                node!(w, "PRelu", [name, slopes.store(&mut w)]),
                combine(&y, &slopes, |a, b| a.max(0.0) + a.min(0.0) * b),
            ),
            (_, true) => {
                (node!(w, "Clip", [name, w.floats(&[], &[0.0]), w.floats(&[], &[0.75])]), y.map(|a| a.clamp(0.0, 0.75)))
            }
            (_, false) => (node!(w, "Tanh", [name]), y.map(f64::tanh)),
        };
    }
    if random.bool() {
        let joined = node!(w, "Concat", [name, "x1"], axis = Int(1));
        name = node!(w, "Slice", [joined, w.integers(&[0]), w.integers(&[y.shape[1] as i64]), w.integers(&[1])]);
    }
    (finish(w, &[&name]), [x, residual], y)
}

/// A window, and groups with the inputs and outputs of each, that suit each kind of kernel in turn.
pub fn random_layer(random: &mut Rng, case: u64) -> (Window, [usize; 3]) {
    let few = |random: &mut Rng| pick(random, &[1, 2, 3, 7, 16, 20]);
    match case % 5 {
        0 => {
            (Window::random(random, &[1, 2, 3, 5], &[1, 2, 3]), [pick(random, &[1, 1, 2, 3]), few(random), few(random)])
        }
        1 => (Window::random(random, &[1], &[1, 1, 1, 2]), [1, pick(random, &[5, 64, 131, 600]), random.usize(1..90)]),
        2 => (
            Window::random(random, &[3, 3, 5, 7, 2], &[1, 1, 2]),
            [random.usize(2..40), 1, pick(random, &[1, 1, 1, 2])],
        ),
        3 => (Window::random(random, &[3], &[1]), [1, pick(random, &[32, 35, 48]), pick(random, &[24, 32, 70])]),
        _ => (Window::random(random, &[1, 3], &[1, 2]), [1, pick(random, &[16, 33, 70]), random.usize(1..40)]),
    }
}

#[test]
fn convolutions_match_plain_loops() {
    let mut kernels = BTreeSet::new();
    for case in cases(150) {
        let mut random = Rng::with_seed(case);
        let (window, channels) = random_layer(&mut random, case);
        let (file, [x, residual], expected) = layer(&mut random, &window, channels);
        kernels.extend(check(&file, &[&x, &residual], &expected, 2e-5, case));
    }
    assert_reached(&kernels, &["packed-gemm", "depthwise", "winograd-2x2", "winograd-4x4"]);
}

/// A graph's only input, which half of the time is given with its channels last, and the name of `x` in that graph.
fn in_either_layout(random: &mut Rng, x: &Tensor) -> (Writer, Tensor, String) {
    if random.bool() {
        return (writer_for(&[x]), x.clone(), "x0".into());
    }
    let last = x.shape.len() - 1;
    let shape = [&x.shape[..1], &x.shape[2..], &x.shape[1..2]].concat();
    let given = Tensor::from_fn(&shape, |at| x.at(&[&at[..1], &at[last..], &at[1..last]].concat()));
    let mut w = writer_for(&[&given]);
    let order = [0, last].into_iter().chain(1..last).collect::<Vec<_>>();
    let name = node!(w, "Transpose", ["x0"], perm = Ints(&signed(&order)));
    (w, given, name)
}

#[test]
fn light_convolutions_of_planes_match_plain_loops() {
    let mut kernels = BTreeSet::new();
    for case in cases(60) {
        let random = &mut Rng::with_seed(case);
        let mut window = Window::random(random, &[1, 2, 3], &[1, 1, 2, 3]);
        *window.input.last_mut().unwrap() += pick(random, &[20, 50, 150]);
        let [groups, inputs, outputs] =
            [&[1, 1, 3][..], &[1, 2, 5], &[1, 2, 3, 9]].map(|choices| pick(random, choices));
        let x = Tensor::random(random, &[&[2, groups * inputs], &window.input[..]].concat(), 1.0);
        let weights = Tensor::random(random, &[&[groups * outputs, inputs], &window.sizes[..]].concat(), 0.3);
        let mut w = writer_for(&[&x]);
        let bias = Tensor::random(random, &[groups * outputs], 1.0);
        let stored = [&weights, &bias].map(|tensor| tensor.store(&mut w));
        let sums = window.node(&mut w, "Conv", &["x0", &stored[0], &stored[1]], &[("group", groups as i64)]);
        let y = node!(w, "Sigmoid", [sums]);
        let plain = window.convolve(&x, &weights);
        let expected = Tensor::from_fn(&plain.shape, |at| 1.0 / (1.0 + (-plain.at(at) - bias.values[at[1]]).exp()));
        kernels.extend(check(&finish(w, &[&y]), &[&x], &expected, 1e-5, case));
    }
    assert_reached(&kernels, &["planar-conv"]);
}

#[test]
fn transposed_convolutions_match_plain_loops() {
    for case in cases(80) {
        let mut random = Rng::with_seed(case);
        // It runs from this window's output back to its input.
        let window = Window::random(&mut random, &[1, 1, 2, 3, 4], &[1, 2, 3]);
        let groups = random.usize(1..3);
        let inputs = random.usize(1..6);
        let outputs = random.usize(1..6);
        let x = Tensor::random(&mut random, &[&[1, groups * inputs], &window.output()[..]].concat(), 1.0);
        let weights = Tensor::random(&mut random, &[&[groups * inputs, outputs], &window.sizes[..]].concat(), 0.5);
        let side = |axis: usize| {
            window.input[axis].checked_sub((window.padded(axis) - window.extent(axis)) % window.strides[axis])
        };
        let Some(sides) =
            (0..window.input.len()).map(|axis| side(axis).filter(|&side| side > 0)).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let bias = Tensor::random(&mut random, &[groups * outputs], 1.0);
        let mut expected = Tensor::from_fn(&[&[1, groups * outputs], &sides[..]].concat(), |at| bias.values[at[1]]);
        for (at, tap) in indices(&x.shape).flat_map(|at| indices(&weights.shape[1..]).map(move |tap| (at.clone(), tap)))
        {
            if let Some(place) = window.reach(&at[2..], &tap[1..], &sides) {
                let flat = place
                    .iter()
                    .zip(&sides)
                    .fold(at[1] / inputs * outputs + tap[0], |at, (place, size)| at * size + place);
                expected.values[flat] += x.at(&at) * weights.at(&[&at[1..2], &tap].concat());
            }
        }
        let (mut w, x, name) = in_either_layout(&mut random, &x);
        let stored = weights.store(&mut w);
        let bias = bias.store(&mut w);
        let y = window.node(&mut w, "ConvTranspose", &[&name, &stored, &bias], &[("group", groups as i64)]);
        check(&finish(w, &[&y]), &[&x], &expected, 1e-5, case);
    }
}

#[test]
fn a_transposed_head_with_few_channels_reads_its_input_once() {
    for case in cases(24) {
        let random = &mut Rng::with_seed(case);
        let patch: Vec<_> = (0..random.usize(1..4)).map(|_| random.usize(2..4)).collect();
        let sides: Vec<_> = patch.iter().map(|_| random.usize(1..6)).collect();
        let inputs = pick(random, &[24, 40]);
        let outputs = random.usize(1..5);
        let x = Tensor::random(random, &[&[2, inputs], &sides[..]].concat(), 1.0);
        let weights = Tensor::random(random, &[&[inputs, outputs], &patch[..]].concat(), 0.3);
        let per_channel = [vec![1, outputs], vec![1; patch.len()]].concat();
        let [scales, bias, slopes] = [(); 3].map(|()| Tensor::random(random, &per_channel, 1.0));
        let grown = sides.iter().zip(&patch).map(|(side, patch)| side * patch);
        let expected = Tensor::from_fn(&[2, outputs].into_iter().chain(grown).collect::<Vec<_>>(), |at| {
            let (pixel, tap): (Vec<_>, Vec<_>) =
                at[2..].iter().zip(&patch).map(|(at, side)| (at / side, at % side)).unzip();
            let product = |input| {
                x.at(&[&[at[0], input], &pixel[..]].concat()) * weights.at(&[&[input, at[1]], &tap[..]].concat())
            };
            let sum = (0..inputs).map(product).sum::<f64>() * scales.at(at) + bias.at(at);
            (sum.max(0.0) + sum.min(0.0) * slopes.at(at)).tanh()
        });

        let (mut w, x, name) = in_either_layout(random, &x);
        let mut y = node!(w, "ConvTranspose", [name, weights.store(&mut w)], strides = Ints(&signed(&patch)));
        for (kind, constant) in [("Mul", &scales), ("Add", &bias), ("PRelu", &slopes)] {
            y = node!(w, kind, [y, constant.store(&mut w)]);
        }
        let y = node!(w, "Tanh", [y]);
        let file = finish(w, &[&y]);
        check(&file, &[&x], &expected, 1e-5, case);
        assert_eq!(open(&file).unwrap().steps().iter().filter(|step| step.multiply_adds > 0).count(), 1);
    }
}

#[test]
fn pools_match_plain_loops_with_uneven_pads_and_ceil_mode() {
    let mut kernels = BTreeSet::new();
    for case in cases(100) {
        let mut random = Rng::with_seed(case);
        let mut window = Window::random(&mut random, &[1, 2, 3, 5], &[1, 2, 3]);
        let is_max = random.bool();
        let rounds_up = random.bool();
        let counts_pads = random.bool();
        if !is_max {
            window.dilations.fill(1);
        }
        *window.input.last_mut().unwrap() += pick(&mut random, &[0, 0, 70]);
        let channels = pick(&mut random, &[1, 3, 16, 21]);
        let x = Tensor::random(&mut random, &[&[1, channels], &window.input[..]].concat(), 1.0);
        let mut sides = window.output();
        for (axis, side) in sides.iter_mut().enumerate() {
            let is_ragged = !(window.padded(axis) - window.extent(axis)).is_multiple_of(window.strides[axis]);
            *side += usize::from(
                rounds_up && is_ragged && *side * window.strides[axis] < window.input[axis] + window.pads[axis],
            );
        }
        let expected = Tensor::from_fn(&[&[1, channels], &sides[..]].concat(), |at| {
            let places = indices(&window.sizes).filter_map(|tap| window.reach(&at[2..], &tap, &window.input));
            let values: Vec<_> = places.map(|place| x.at(&[&at[..2], &place].concat())).collect();
            let padded =
                |axis: usize| window.sizes[axis].min(window.padded(axis) - at[axis + 2] * window.strides[axis]);
            let divisor = if counts_pads { (0..sides.len()).map(padded).product() } else { values.len() };
            if is_max {
                values.into_iter().fold(f64::NEG_INFINITY, f64::max)
            } else {
                values.iter().sum::<f64>() / divisor as f64
            }
        });
        let (mut w, x, name) = in_either_layout(&mut random, &x);
        let flags = [("ceil_mode", rounds_up.into()), ("count_include_pad", counts_pads.into())];
        let (operator, flags) = if is_max { ("MaxPool", &flags[..1]) } else { ("AveragePool", &flags[..]) };
        let y = window.node(&mut w, operator, &[&name], flags);
        kernels.extend(check(&finish(w, &[&y]), &[&x], &expected, 1e-6, case));
    }
    assert_reached(&kernels, &["max-pool", "average-pool", "planar-pool"]);
}

#[test]
fn a_convolution_tuned_for_the_cpu_is_right_whichever_algorithm_wins() {
    let window =
        Window { input: vec![12, 9], sizes: vec![3, 3], strides: vec![1, 1], dilations: vec![1, 1], pads: vec![1; 4] };
    let (file, [x, residual], expected) = layer(&mut Rng::with_seed(0), &window, [1, 32, 32]);
    let tuned = edge_engine::Options::default().tune(2);
    let outputs = run(&mut session(&tuned.from_owned(file.clone()).unwrap(), 2), &[&x, &residual]).unwrap();
    outputs[0].assert_near(&expected, 2e-5, "tuned");
    let refusal = tuned.board("raspberry-pi-5").from_owned(file).err().unwrap();
    assert!(refusal.to_string().contains("run it on the board"), "{refusal}");
}

#[test]
fn convolutions_with_few_outputs_match_plain_loops() {
    let mut kernels = BTreeSet::new();
    for case in cases(40) {
        let random = &mut Rng::with_seed(case);
        let window = Window::random(random, &[1, 2, 3], &[1, 1, 2, 3]);
        let channels = [pick(random, &[1, 1, 3]), pick(random, &[8, 17, 32, 45]), pick(random, &[1, 2, 2, 5, 7])];
        let (file, [x, residual], expected) = layer(random, &window, channels);
        kernels.extend(check(&file, &[&x, &residual], &expected, 2e-5, case));
    }
    assert_reached(&kernels, &["dot-products"]);
}

#[test]
fn joins_that_extend_each_other_copy_nothing() {
    let x = Tensor::random(&mut Rng::with_seed(0), &[1, 2, 6], 1.0);
    let mut w = writer_for(&[&x]);
    let mut parts = vec![node!(w, "Neg", ["x0"])];
    let mut values = x.map(|value| -value).values;
    for _ in 0..4 {
        let joined = w.node("Concat", &parts.iter().map(String::as_str).collect::<Vec<_>>(), [("axis", Int(1))]);
        parts.push(node!(w, "Abs", [joined]));
        values.extend(values.iter().map(|value| value.abs()).collect::<Vec<_>>());
    }
    let y = w.node("Concat", &parts.iter().map(String::as_str).collect::<Vec<_>>(), [("axis", Int(1))]);
    let file = finish(w, &[&y]);
    let expected = Tensor::from_fn(&[1, 32, 6], |at| values[6 * at[1] + at[2]]);
    assert!(!check(&file, &[&x], &expected, 0.0, 0).contains("strided-copy"));
}

#[test]
fn small_groups_match_plain_loops() {
    let mut kernels = BTreeSet::new();
    for case in cases(30) {
        let mut random = Rng::with_seed(case);
        let window = Window::random(&mut random, &[1, 3, 3], &[1, 1, 2]);
        let size = pick(&mut random, &[4, 8]);
        let groups = pick(&mut random, &[2, 3, 4, 12, 32]);
        let (file, [x, residual], expected) = layer(&mut random, &window, [groups, size, size]);
        kernels.extend(check(&file, &[&x, &residual], &expected, 2e-5, case));
    }
    assert_reached(&kernels, &["small-groups"]);
}
