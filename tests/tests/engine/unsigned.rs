//! `uint32` and `uint64`, on both sides of the bit that their signed twins take for a sign.

use edge_tests::{DType, Int, Text, Writer, finish, node, session};

const NUMBERS: [u64; 12] = [
    0,
    1,
    3,
    31,
    63,
    1 << 31,
    u32::MAX as u64,
    i64::MAX as u64,
    1 << 63,
    (1 << 63) + (1 << 39) + 1,
    u64::MAX - 6,
    u64::MAX,
];
const ONNX_UINT64: i64 = 13;

/// The result of a graph, as `uint64`, of every pair of the numbers cut to a type.
fn results(dtype: DType, build: impl Fn(&mut Writer, &str, &str) -> String) -> Vec<u64> {
    let mut w = Writer::default();
    let a = w.input("a", dtype, &[NUMBERS.len() as i64, 1]);
    let b = w.input("b", dtype, &[NUMBERS.len() as i64]);
    let result = build(&mut w, &a, &b);
    let wide = node!(w, "Cast", [result], to = Int(ONNX_UINT64));
    let mut session = session(&crate::on_device().from_owned(finish(w, &[&wide])).unwrap(), 1);
    let bytes: Vec<_> = NUMBERS.iter().flat_map(|number| number.to_le_bytes().into_iter().take(dtype.size())).collect();
    for input in 0..2usize {
        session.input(input).unwrap().as_mut_bytes().copy_from_slice(&bytes);
    }
    session.run().unwrap();
    session.output(0).unwrap().as_slice().unwrap().to_vec()
}

#[test]
fn arithmetic_and_order_have_no_sign() {
    type Definition = fn(u64, u64) -> u64;
    let operators: [(&str, Definition); 9] = [
        ("Sub", u64::wrapping_sub),
        ("Mul", u64::wrapping_mul),
        ("Div", |a, b| a.checked_div(b).unwrap_or(0)),
        ("Mod", |a, b| a.checked_rem(b).unwrap_or(0)),
        ("Min", u64::min),
        ("Max", u64::max),
        ("Less", |a, b| (a < b).into()),
        ("GreaterOrEqual", |a, b| (a >= b).into()),
        ("BitShift", |a, b| if b < 64 { a >> b } else { 0 }),
    ];
    for (dtype, mask) in [(DType::U32, u32::MAX.into()), (DType::U64, u64::MAX)] {
        let mut numbers = NUMBERS.map(|number| number & mask);
        for (operator, definition) in operators {
            let direction = (operator == "BitShift").then_some(("direction", Text("RIGHT")));
            let got = results(dtype, |w, a, b| w.node(operator, &[a, b], direction.clone()));
            let wanted = numbers.map(|a| numbers.map(|b| definition(a, b) & mask));
            assert_eq!(got, wanted.as_flattened(), "{operator} of {dtype}");
        }
        assert_eq!(results(dtype, |w, _, b| node!(w, "ReduceMax", [b])), [mask]);
        assert_eq!(results(dtype, |w, _, b| node!(w, "ReduceMin", [b])), [0]);
        numbers.sort();
        numbers.reverse();
        assert_eq!(results(dtype, |w, _, b| node!(w, "TopK", [b, w.integers(&[12])])), numbers);
    }
}

#[test]
fn floats_are_rounded_once_and_saturate() {
    const ONNX_UINT32: i64 = 12;
    let through = |dtype, codes: &[i64]| {
        results(dtype, |w, _, b| codes.iter().fold(b.into(), |x: String, &code| node!(w, "Cast", [x], to = Int(code))))
    };
    assert_eq!(through(DType::U64, &[1]), NUMBERS.map(|number| number as f32 as u64));
    assert_eq!(through(DType::U64, &[11]), NUMBERS.map(|number| number as f64 as u64));
    assert_eq!(through(DType::U32, &[1]), NUMBERS.map(|number| number as u32 as f32 as u64));
    assert_eq!(through(DType::I64, &[1, ONNX_UINT32]), NUMBERS.map(|number| u64::from(number as i64 as f32 as u32)));
}
