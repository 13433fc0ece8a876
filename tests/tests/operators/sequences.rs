//! Sequences and loops.

use edge_tests::DType::{F32, I64};
use edge_tests::recurrences::body;
use edge_tests::{Graph, Int, Ints, Tensor, node};

use crate::case::{Case, Cases, apply, sum, tensor};

pub const CASES: Cases = &[
    ("ConcatFromSequence", |c| {
        let x = c.floats(&[3, 2, 4]);
        apply!(c, [node!(c.writer, "SplitToSequence", [x], keepdims = Int(0))], axis = Int(-1));
        c.expect(Tensor::from_fn(&[2, 12], |i| x.at(&[i[1] / 4, i[0], i[1] % 4])));
    }),
    ("Loop", gather_in_a_loop),
    ("Scan", scan),
    ("SequenceAt", |c| {
        let x = c.floats(&[2, 6]);
        let parts = node!(c.writer, "SplitToSequence", [x, c.scalar(I64, 2)], axis = Int(1));
        apply!(c, [parts, c.given(I64, &[], &[-2])]);
        c.expect(Tensor::from_fn(&[2, 2], |i| x.at(&[i[0], 2 + i[1]])));
    }),
    ("SequenceConstruct", |c| {
        let sequence = node!(c.writer, c.operator, [c.given(F32, &[1], &[1]), c.given(F32, &[2], &[2, 3])]);
        expect_joined(c, &sequence, &[1, 2, 3]);
    }),
    ("SequenceEmpty", gather_in_a_loop),
    ("SequenceErase", |c| {
        let sequence = node!(c.writer, c.operator, [one_two_three(c), c.given(I64, &[], &[1])]);
        let sequence = node!(c.writer, c.operator, [sequence]);
        expect_joined(c, &sequence, &[1]);
    }),
    ("SequenceInsert", |c| {
        let sequence =
            node!(c.writer, c.operator, [one_two_three(c), c.given(F32, &[1], &[7]), c.given(I64, &[], &[-1])]);
        expect_joined(c, &sequence, &[1, 2, 7, 3]);
    }),
    ("SequenceLength", |c| {
        apply!(c, [one_two_three(c)]);
        c.expect_as(I64, tensor(&[], &[3]));
    }),
    ("SplitToSequence", |c| {
        let parts = node!(c.writer, c.operator, [c.given(F32, &[5], &[1, 2, 3, 4, 5]), c.scalar(I64, 2)]);
        let sequence = node!(c.writer, "SequenceErase", [parts, c.scalar(I64, 1)]);
        expect_joined(c, &sequence, &[1, 2, 5]);
    }),
];

fn one_two_three(c: &mut Case) -> String {
    node!(c.writer, "SplitToSequence", [c.given(F32, &[3], &[1, 2, 3])])
}

fn expect_joined(c: &mut Case, sequence: &str, values: &[i32]) {
    node!(c.writer, "ConcatFromSequence", [sequence], axis = Int(0));
    c.expect(tensor(&[values.len()], values));
}

/// Each trip adds a multiple of the input to a list.
fn gather_in_a_loop(c: &mut Case) {
    let x = c.given(F32, &[2], &[1, 5]);
    let (mut inner, [trip, going], [list]) = body(&mut c.writer);
    let multiple = node!(inner, "Mul", [x, node!(inner, "Cast", [trip], to = Int(1))]);
    let longer = node!(inner, "SequenceInsert", [list, multiple]);
    [going, longer, multiple].iter().for_each(|result| inner.output(result));
    let trips = node!(c.writer, "Min", [c.given(I64, &[], &[3]), c.scalar(I64, 8)]);
    let list = node!(c.writer, "Loop", [trips, "", node!(c.writer, "SequenceEmpty", [])], body = Graph(inner.graph));
    if c.operator != "Loop" {
        return expect_joined(c, &list, &[0, 0, 1, 5, 2, 10]);
    }
    c.skip_result();
    c.expect(tensor(&[3, 2], &[0, 0, 1, 5, 2, 10]));
}

/// Sums the columns from the last on, and gives each running sum as a column again.
fn scan(c: &mut Case) {
    let x = c.floats(&[2, 5]);
    let (mut inner, [total, column], []) = body(&mut c.writer);
    let next = node!(inner, "Add", [total, column]);
    [&next, &next].iter().for_each(|result| inner.output(result));
    apply!(
        c,
        [c.constant(F32, tensor(&[2], &[0, 0])), x],
        body = Graph(inner.graph),
        num_scan_inputs = Int(1),
        scan_input_axes = Ints(&[1]),
        scan_input_directions = Ints(&[1]),
        scan_output_axes = Ints(&[-1]),
    );
    let from_end = |row: usize, count: usize| sum(count, |back| x.at(&[row, 4 - back]));
    c.expect(Tensor::from_fn(&[2], |i| from_end(i[0], 5)));
    c.expect(Tensor::from_fn(&[2, 5], |i| from_end(i[0], i[1] + 1)));
}
