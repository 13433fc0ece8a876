//! Operators that scale values by statistics of their neighbours.

use edge_tests::{Float, Int, Ints, Tensor};

use crate::case::{Case, Cases, apply};
use crate::reductions::{mean, sum_of_exponentials, sum_of_squares};

pub const CASES: Cases = &[
    ("BatchNormalization", by_given_statistics),
    ("GroupNormalization", |c| by_channel_groups(c, Some(2))),
    ("InstanceNormalization", |c| by_channel_groups(c, None)),
    ("LRN", local_response),
    ("LayerNormalization", by_layer),
    ("LogSoftmax", |c| along_axis(c, None, |x, line| softmax(x, line).ln())),
    ("LpNormalization", |c| along_axis(c, Some(1), |x, line| x / line.iter().map(|x| x.abs()).sum::<f64>())),
    ("LpNormalization", |c| along_axis(c, Some(2), |x, line| x / sum_of_squares(line).sqrt())),
    ("RMSNormalization", by_root_mean_square),
    ("Softmax", |c| along_axis(c, None, softmax)),
    ("Softmax", flattened_softmax),
    ("com.microsoft.SkipLayerNormalization", with_skip),
    ("MeanVarianceNormalization", |c| {
        let x = c.floats(&[3, 7]);
        apply!(c, [x], axes = Ints(&[-1]), epsilon = Float(0.5));
        c.expect(Tensor::from_fn(&[3, 7], |i| {
            let row = x.line(i, 1);
            let centred: Vec<_> = row.iter().map(|value| value - mean(&row)).collect();
            centred[i[1]] / ((sum_of_squares(&centred) / 7.0).sqrt() + 0.5)
        }));
    }),
];

/// Large enough that the default in its place would show.
const EPSILON: f32 = 0.125;

pub fn softmax(x: f64, line: &[f64]) -> f64 {
    x.exp() / sum_of_exponentials(line)
}

fn inverse_root(variance: f64) -> f64 {
    1.0 / (variance + f64::from(EPSILON)).sqrt()
}

fn inverse_deviation(values: &[f64]) -> f64 {
    let centre = mean(values);
    inverse_root(mean(&values.iter().map(|x| (x - centre).powi(2)).collect::<Vec<_>>()))
}

fn standardised(x: f64, peers: &[f64]) -> f64 {
    (x - mean(peers)) * inverse_deviation(peers)
}

/// A function of each value and of its peers, which are the run of `length` values in memory that it lies in.
fn among_peers(x: &Tensor, length: usize, function: fn(f64, &[f64]) -> f64) -> Tensor {
    let values = x.values.chunks(length).flat_map(|peers| peers.iter().map(move |&x| function(x, peers))).collect();
    Tensor { shape: x.shape.clone(), values }
}

fn along_axis(c: &mut Case, order: Option<i64>, function: fn(f64, &[f64]) -> f64) {
    let x = c.floats(&[2, 5, 3]);
    c.writer.node(c.operator, &[&x.name], [("axis", Int(1))].into_iter().chain(order.map(|order| ("p", Int(order)))));
    c.expect(Tensor::from_fn(&x.shape, |i| function(x.at(i), &x.line(i, 1))));
}

/// Before opset 13, the axis and all those after it count as one.
fn flattened_softmax(c: &mut Case) {
    c.opset = 11;
    let x = c.floats(&[2, 5, 3]);
    apply!(c, [x], axis = Int(1));
    c.expect(among_peers(&x, 15, softmax));
}

fn by_given_statistics(c: &mut Case) {
    let x = c.floats(&[2, 3, 2, 4]);
    let scale = c.weights(&[3]);
    let bias = c.weights(&[3]);
    let centre = c.weights(&[3]);
    let variance = c.floats_in(&[3], 0.1..2.0);
    apply!(c, [x, scale, bias, centre, variance], epsilon = Float(EPSILON));
    c.expect(Tensor::from_fn(&x.shape, |i| {
        let channel = &i[1..2];
        (x.at(i) - centre.at(channel)) * inverse_root(variance.at(channel)) * scale.at(channel) + bias.at(channel)
    }));
}

/// With no count of groups, each channel is a group of its own.
fn by_channel_groups(c: &mut Case, groups: Option<usize>) {
    let x = c.floats(&[2, 6, 2, 3]);
    let scale = c.weights(&[6]);
    let bias = c.weights(&[6]);
    let count = groups.map(|groups| ("num_groups", Int(groups as i64)));
    c.writer.node(
        c.operator,
        &[&x.name, &scale.name, &bias.name],
        count.into_iter().chain([("epsilon", Float(EPSILON))]),
    );
    let unit = among_peers(&x, 36 / groups.unwrap_or(6), standardised);
    c.expect(Tensor::from_fn(&x.shape, |i| unit.at(i) * scale.values[i[1]] + bias.values[i[1]]));
}

fn by_layer(c: &mut Case) {
    let x = c.floats(&[2, 3, 4]);
    let scale = c.weights(&[3, 4]);
    let bias = c.weights(&[3, 4]);
    apply!(c, [x, scale, bias], axis = Int(1), epsilon = Float(EPSILON));
    let unit = among_peers(&x, 12, standardised);
    c.expect(Tensor::from_fn(&x.shape, |i| unit.at(i) * scale.at(&i[1..]) + bias.at(&i[1..])));
    for statistic in [mean, inverse_deviation] {
        c.expect(Tensor { shape: vec![2, 1, 1], values: x.values.chunks(12).map(statistic).collect() });
    }
}

fn by_root_mean_square(c: &mut Case) {
    c.opset = 23;
    let x = c.floats(&[2, 3, 4]);
    let scale = c.weights(&[3, 4]);
    apply!(c, [x, scale], axis = Int(1), epsilon = Float(EPSILON));
    let unit = among_peers(&x, 12, |x, peers| x * inverse_root(sum_of_squares(peers) / 12.0));
    c.expect(Tensor::from_fn(&x.shape, |i| unit.at(i) * scale.at(&i[1..])));
}

fn with_skip(c: &mut Case) {
    let x = c.floats(&[2, 3, 5]);
    let skip = c.floats(&[2, 3, 5]);
    let scale = c.weights(&[5]);
    let bias_after = c.weights(&[5]);
    let bias_before = c.weights(&[5]);
    apply!(c, [x, skip, scale, bias_after, bias_before], epsilon = Float(EPSILON));
    let total = Tensor::from_fn(&x.shape, |i| x.at(i) + skip.at(i) + bias_before.values[i[2]]);
    let unit = among_peers(&total, 5, standardised);
    c.expect(Tensor::from_fn(&x.shape, |i| unit.at(i) * scale.values[i[2]] + bias_after.values[i[2]]));
    for statistic in [mean, inverse_deviation] {
        c.expect(Tensor::from_fn(&[2, 3, 1], |i| statistic(&total.line(i, 2))));
    }
    c.expect(total);
}

/// A window of even size reaches one channel further up than down.
fn local_response(c: &mut Case) {
    let x = c.floats(&[2, 6, 2, 3]);
    apply!(c, [x], size = Int(4), alpha = Float(0.5), beta = Float(0.625), bias = Float(1.5));
    c.expect(Tensor::from_fn(&x.shape, |i| {
        let window = i[1].saturating_sub(1)..=(i[1] + 2).min(5);
        x.at(i) / (1.5 + 0.5 / 4.0 * sum_of_squares(&x.line(i, 1)[window])).powf(0.625)
    }));
}
