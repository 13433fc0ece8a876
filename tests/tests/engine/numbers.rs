//! The edges of the element types: float64's digits, casts, NaN, and 16-bit integers.

use edge_engine::ElementType;
use edge_tests::*;

use crate::check;

const EPOCH: f64 = 1.7e9;

/// Runs a graph on one float64 input, and has it folded on the same values as a constant. Gives both results.
fn in_doubles(x: &Tensor, graph: &dyn Fn(&mut Writer, &str) -> String) -> [Tensor; 2] {
    [false, true].map(|is_folded| {
        let mut w = Writer::default();
        let input = w.input("x", DType::F64, &signed(&x.shape));
        let source = if is_folded { w.constant(DType::F64, &signed(&x.shape), &x.values) } else { input };
        let y = graph(&mut w, &source);
        let model = open(&finish(w, &[&y])).unwrap();
        let mut session = session(&model, 2);
        session.input("x").unwrap().copy_from(&x.values).unwrap();
        run(&mut session, &[]).unwrap().remove(0)
    })
}

#[track_caller]
fn check_doubles(x: &Tensor, graph: &dyn Fn(&mut Writer, &str) -> String, expected: &Tensor) {
    for got in in_doubles(x, graph) {
        got.assert_near(expected, 4e-15, ());
    }
}

#[test]
fn differences_of_timestamps_survive() {
    let mut w = Writer::default();
    let stamps = w.input("stamps", DType::I64, &[3]);
    let seconds = node!(w, "Div", [node!(w, "Cast", [stamps], to = Int(11)), w.constant(DType::F64, &[], &[1e6f64])]);
    let elapsed = node!(w, "Sub", [seconds, node!(w, "Gather", [seconds, w.integers(&[0])])]);
    let narrow = node!(w, "Cast", [elapsed], to = Int(1));
    let model = open(&finish(w, &[&narrow, &elapsed])).unwrap();
    assert_eq!(model.outputs()[1].element_type, ElementType::F64);
    assert!(model.steps().iter().all(|step| step.precision == "fp64"));
    let mut session = session(&model, 1);
    session.input(0).unwrap().copy_from(&[0, 31_250, 62_500].map(|late| 1_700_000_000_000_000i64 + late)).unwrap();
    assert!(run(&mut session, &[]).unwrap().iter().all(|output| output.values == [0.0, 0.03125, 0.0625]));
}

#[test]
fn functions_of_float64_keep_its_digits() {
    type Twin = fn(f64) -> f64;
    let functions: [(&str, Twin); 27] = [
        ("Abs", f64::abs),
        ("Acos", f64::acos),
        ("Asin", f64::asin),
        ("Asinh", f64::asinh),
        ("Atan", f64::atan),
        ("Atanh", f64::atanh),
        ("Ceil", f64::ceil),
        ("Cos", f64::cos),
        ("Cosh", f64::cosh),
        ("Elu", |x| if x < 0.0 { x.exp_m1() } else { x }),
        ("Erf", libm::erf),
        ("Exp", f64::exp),
        ("Floor", f64::floor),
        ("Gelu", |x| x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0),
        ("Log", f64::ln),
        ("Neg", |x| -x),
        ("Reciprocal", f64::recip),
        ("Relu", |x| x.max(0.0)),
        ("Round", f64::round_ties_even),
        ("Sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
        ("Sign", f64::signum),
        ("Sin", f64::sin),
        ("Sinh", f64::sinh),
        ("Softplus", |x| x.exp().ln_1p()),
        ("Sqrt", f64::sqrt),
        ("Tan", f64::tan),
        ("Tanh", f64::tanh),
    ];
    let x = Tensor::random(&mut Rng::with_seed(0), &[3, 700], 0.9).map(|value| value + 1e-11);
    for (name, twin) in functions {
        check_doubles(&x, &|w, x| node!(w, name, [x]), &x.map(twin));
    }
    type Pair = fn(f64, f64) -> f64;
    let pairs: [(&str, Pair); 8] = [
        ("Add", |a, b| a + b),
        ("Sub", |a, b| a - b),
        ("Mul", |a, b| a * b),
        ("Div", |a, b| a / b),
        ("Min", f64::min),
        ("Max", f64::max),
        ("Pow", f64::powf),
        ("Less", |a, b| f64::from(a < b)),
    ];
    for (name, twin) in pairs {
        let graph = |w: &mut Writer, x: &str| node!(w, name, [x, w.constant(DType::F64, &[], &[0.1f64])]);
        check_doubles(&x, &graph, &x.map(|value| twin(value, 0.1)));
    }
}

#[test]
fn sums_products_and_rankings_of_float64_keep_its_digits() {
    for case in cases(10) {
        let mut random = Rng::with_seed(case);
        let [rows, columns] = [(); 2].map(|()| random.usize(2..40));
        let x = Tensor::random(&mut random, &[rows, columns], 1.0).map(|value| EPOCH + value);
        let of_rows = |twin: fn(Vec<f64>) -> f64| Tensor::from_fn(&[rows, 1], |at| twin(x.line(at, 1)));
        let reduce = |name| move |w: &mut Writer, x: &str| node!(w, name, [x, w.integers(&[1])]);
        check_doubles(&x, &reduce("ReduceSum"), &of_rows(|row| row.iter().sum()));
        check_doubles(&x, &reduce("ReduceMean"), &of_rows(|row| row.iter().sum::<f64>() / row.len() as f64));
        check_doubles(&x, &reduce("ReduceMax"), &of_rows(|row| row.into_iter().fold(0.0, f64::max)));
        let best = |row: Vec<f64>| (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as f64;
        check_doubles(&x, &|w, x| node!(w, "ArgMax", [x], axis = Int(1)), &of_rows(best));

        let running = Tensor::from_fn(&x.shape, |at| x.line(at, 0)[..=at[0]].iter().sum());
        check_doubles(&x, &|w, x| node!(w, "CumSum", [x, w.constant(DType::I64, &[], &[0i64])]), &running);
        let soft = Tensor::from_fn(&x.shape, |at| {
            x.line(at, 1).iter().map(|other| (other - x.at(at)).exp()).sum::<f64>().recip()
        });
        check_doubles(&x, &|w, x| node!(w, "Softmax", [x]), &soft);
        let dot = |at: &[usize]| (0..columns).map(|k| x.at(&[at[0], k]) * x.at(&[at[1], k])).sum();
        check_doubles(
            &x,
            &|w, x| node!(w, "MatMul", [x, node!(w, "Transpose", [x])]),
            &Tensor::from_fn(&[rows, rows], dot),
        );
    }
}

#[test]
fn a_convolution_of_float64_says_that_it_computes_in_float32() {
    let mut w = Writer::default();
    let x = w.input("x", DType::F64, &[1, 2, 3]);
    let y = node!(w, "Conv", [x, w.constant(DType::F64, &[1, 2, 2], &[0.5f64; 4])]);
    let model = open(&finish(w, &[&y])).unwrap();
    assert!(model.notes().any(|note| note.contains("Conv computes in float32")));
    assert!(model.steps().iter().any(|step| (step.kind, step.precision) == ("conv", "fp32")));
    let mut session = session(&model, 1);
    session.input(0).unwrap().copy_from(&[1f64, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    session.run().unwrap();
    assert_eq!(session.output(0).unwrap().as_slice::<f64>().unwrap(), [6.0, 8.0]);
}

#[test]
fn floats_saturate_as_they_become_integers() {
    let x = Tensor::vector(&[f64::NAN, f64::INFINITY, -1e30, 3e9, 70000.0, -40000.0, 300.0, -200.0, -1.5, 99.5]);
    for (code, dtype) in
        [(2, DType::U8), (3, DType::I8), (4, DType::U16), (5, DType::I16), (6, DType::I32), (7, DType::I64)]
    {
        let (low, high) = dtype.limits();
        let expected = x.map(|value| (value as i64).clamp(low, high) as f64);
        // As a step's last operation, and within a step.
        for is_last in [true, false] {
            let mut w = writer_for(&[&x]);
            let whole = node!(w, "Cast", ["x0"], to = Int(code));
            let y = if is_last { whole } else { node!(w, "Cast", [whole], to = Int(7)) };
            check(&finish(w, &[&y]), &[&x], &expected, 0.0, code as u64);
        }
        check_doubles(&x, &|w, x| node!(w, "Cast", [x], to = Int(code)), &expected);
    }
}

#[test]
fn quantizing_rounds_as_a_division_does_beside_every_tie() {
    for case in cases(40) {
        let random = &mut Rng::with_seed(case);
        let scale = (1.0 + random.f32()) * 2f32.powi(pick(random, &[-80, -60, -9, -3, 0, 5, 60, 90]));
        let zero = random.u8(..);
        let ties = (-257..257i16).map(|step| (f32::from(step) + 0.5) * scale);
        let beside = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
        let values: Vec<_> = beside.chain([f32::INFINITY, f32::MIN, f32::MIN_POSITIVE]).collect();
        let x = Tensor::from_fn(&[values.len()], |at| values[at[0]].into());
        let expected = x.map(|x| (f64::from((x as f32 / scale).round_ties_even()) + f64::from(zero)).clamp(0.0, 255.0));
        let mut w = writer_for(&[&x]);
        let y = node!(w, "QuantizeLinear", ["x0", w.floats(&[], &[scale]), w.constant(DType::U8, &[], &[zero])]);
        check(&finish(w, &[&y]), &[&x], &expected, 0.0, case);
    }
}

#[test]
fn quantizing_nan_gives_the_lowest_level() {
    let x = Tensor::from_fn(&[1, 70], |at| if at[1] % 3 == 0 { f64::NAN } else { 2.0 });
    let expected = |lowest: f64| x.map(|value| if value.is_nan() { lowest } else { 12.0 });
    for (dtype, lowest) in [(DType::U8, 0.0), (DType::I8, -128.0), (DType::U16, 0.0), (DType::I16, -32768.0)] {
        let mut w = writer_for(&[&x]);
        let zero = w.constant(dtype, &[], &[10u8, 0][..dtype.size()]);
        let y = node!(w, "QuantizeLinear", ["x0", w.floats(&[], &[1.0]), zero]);
        check(&finish(w, &[&y]), &[&x], &expected(lowest), 0.0, 0);
    }
    // As the residual of an integer layer, which quantizes in its own epilogue.
    let zeros = Tensor::from_fn(&[1, 8], |_| 0.0);
    let mut w = writer_for(&[&x, &zeros]);
    let one = w.floats(&[], &[1.0]);
    let rounded = node!(w, "DequantizeLinear", [node!(w, "QuantizeLinear", ["x1", one]), one]);
    let weights = node!(w, "DequantizeLinear", [w.constant(DType::I8, &[8, 70], &[1i8; 560]), one]);
    let sum = node!(w, "Add", [node!(w, "MatMul", [rounded, weights]), "x0"]);
    let y = node!(w, "QuantizeLinear", [sum, one, w.constant(DType::U8, &[], &[10u8])]);
    check(&finish(w, &[&y]), &[&x, &zeros], &expected(0.0), 0.0, 1);
}

#[test]
fn activations_of_16_bits_are_rounded_and_clipped() {
    let x = Tensor::vector(&[0.3, -1.0, 100.0, -100.0]);
    for domain in ["", "com.microsoft."] {
        let mut w = writer_for(&[&x]);
        let grid = [w.floats(&[], &[1.0 / 4096.0]), w.constant(DType::U16, &[], &[32000u16])];
        let levels = node!(w, &format!("{domain}QuantizeLinear"), ["x0", grid[0], grid[1]]);
        let y = node!(w, &format!("{domain}DequantizeLinear"), [levels, grid[0], grid[1]]);
        let expected = Tensor::vector(&[1229.0, -4096.0, 33535.0, -32000.0]).map(|level| level / 4096.0);
        check(&finish(w, &[&y]), &[&x], &expected, 0.0, 0);
    }
}

#[test]
fn a_float16_table_stays_float16() {
    let table: Vec<_> = (0..4096).map(|at| half::f16::from_f32(at as f32 / 7.0)).collect();
    let at = Tensor::vector(&[3.0, 255.0]);
    for is_cast_first in [false, true] {
        let mut w = writer_for(&[&at]);
        let stored = w.constant(DType::F16, &[256, 16], &table);
        let source = if is_cast_first { node!(w, "Cast", [stored], to = Int(1)) } else { stored };
        let y = node!(w, "Gather", [source, node!(w, "Cast", ["x0"], to = Int(7))]);
        let file = finish(w, &[&y]);
        assert_eq!(open(&file).unwrap().memory_need(1).weights_copied_bytes, 2 * table.len());
        let expected = Tensor::from_fn(&[2, 16], |index| table[16 * at.values[index[0]] as usize + index[1]].into());
        check(&file, &[&at], &expected, 0.0, 0);
    }
}
