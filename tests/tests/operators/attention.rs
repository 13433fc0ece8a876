//! Attention, rotary embeddings, and the norms that come with them.

use edge_tests::DType::{I32, I64};
use edge_tests::{Float, Int, Tensor};

use crate::case::{Case, Cases, apply, sum, tensor};

pub const CASES: Cases = &[
    ("Attention", standard),
    ("RotaryEmbedding", |c| rotary(c, true)),
    ("SimplifiedLayerNormalization", |c| {
        let [x, scale] = [c.floats(&[2, 5]), c.weights(&[5])];
        apply!(c, [x, scale], epsilon = Float(0.5));
        c.expect(normalised(&x, &scale, false));
    }),
    ("com.microsoft.Attention", projected),
    ("com.microsoft.EmbedLayerNormalization", embed),
    ("com.microsoft.GroupQueryAttention", grouped),
    ("com.microsoft.MultiHeadAttention", multi_head),
    ("com.microsoft.RotaryEmbedding", |c| rotary(c, false)),
    ("com.microsoft.SkipSimplifiedLayerNormalization", |c| {
        let [x, skip, scale] = [c.floats(&[2, 5]), c.floats(&[2, 5]), c.weights(&[5])];
        apply!(c, [x, skip, scale], epsilon = Float(0.5));
        let sum = Tensor::from_fn(&[2, 5], |i| x.at(i) + skip.at(i));
        c.expect(normalised(&sum, &scale, false));
        (0..2).for_each(|_| c.skip_result());
        c.expect(sum);
    }),
];

const DEPTH: usize = 4;

/// Along the last axis, with an epsilon of a half.
fn normalised(x: &Tensor, scale: &Tensor, is_centred: bool) -> Tensor {
    let last = x.shape.len() - 1;
    Tensor::from_fn(&x.shape, |i| {
        let line = x.line(i, last);
        let mean = if is_centred { line.iter().sum::<f64>() / line.len() as f64 } else { 0.0 };
        let variance = sum(line.len(), |k| (line[k] - mean).powi(2)) / line.len() as f64;
        (x.at(i) - mean) / (variance + 0.5).sqrt() * scale.at(&i[last..])
    })
}

/// The heads of `[batch, positions, heads * DEPTH]`, after those of a past.
fn heads(x: &Tensor, past: Option<&Tensor>) -> Tensor {
    let old = past.map_or(0, |past| past.shape[2]);
    Tensor::from_fn(&[x.shape[0], x.shape[2] / DEPTH, old + x.shape[1], DEPTH], |i| match past.filter(|_| i[2] < old) {
        Some(past) => past.at(i),
        None => x.at(&[i[0], i[2] - old, i[1] * DEPTH + i[3]]),
    })
}

/// With the heads merged again. `adjust` changes a scaled product, given its batch, head, query and key.
fn attended([queries, keys, values]: [&Tensor; 3], adjust: impl Fn(f64, [usize; 4]) -> f64) -> Tensor {
    let &[batch, count, rows, _] = &queries.shape[..] else { unreachable!() };
    Tensor::from_fn(&[batch, rows, count * DEPTH], |i| {
        let head = i[2] / DEPTH;
        let shared = head * keys.shape[1] / count;
        let power = |key: usize| {
            let product = sum(DEPTH, |k| queries.at(&[i[0], head, i[1], k]) * keys.at(&[i[0], shared, key, k]));
            adjust(product / (DEPTH as f64).sqrt(), [i[0], head, i[1], key]).exp()
        };
        sum(keys.shape[2], |key| power(key) * values.at(&[i[0], shared, key, i[2] % DEPTH])) / sum(keys.shape[2], power)
    })
}

fn hidden_unless(is_seen: bool, score: f64) -> f64 {
    if is_seen { score } else { f64::NEG_INFINITY }
}

fn standard(c: &mut Case) {
    let [queries, keys, values] = [4, 2, 2].map(|count| c.floats(&[2, 3, count * DEPTH]));
    let [past_keys, past_values] = [(); 2].map(|()| c.floats(&[2, 2, 2, DEPTH]));
    let mask = c.floats(&[3, 5]);
    apply!(
        c,
        [queries, keys, values, mask, past_keys, past_values],
        q_num_heads = Int(4),
        kv_num_heads = Int(2),
        is_causal = Int(1),
        left_window_size = Int(2),
        softcap = Float(2.0),
    );
    let [keys, values] = [heads(&keys, Some(&past_keys)), heads(&values, Some(&past_values))];
    c.expect(attended([&heads(&queries, None), &keys, &values], |score, [_, _, query, key]| {
        hidden_unless((query..=query + 2).contains(&key), 2.0 * (score / 2.0).tanh() + mask.at(&[query, key]))
    }));
    c.expect(keys);
    c.expect(values);
}

fn projected(c: &mut Case) {
    let [x, weights, bias] = [c.floats(&[2, 5, 3]), c.weights(&[3, 6 * DEPTH]), c.weights(&[6 * DEPTH])];
    let lengths = c.given(I32, &[2], &[2, 4]);
    apply!(c, [x, weights, bias, lengths], num_heads = Int(2));
    let parts = [0, 1, 2].map(|part| {
        let projection = |i: &[usize]| {
            let column = 2 * DEPTH * part + i[2];
            bias.at(&[column]) + sum(3, |k| x.at(&[i[0], i[1], k]) * weights.at(&[k, column]))
        };
        heads(&Tensor::from_fn(&[2, 5, 2 * DEPTH], projection), None)
    });
    c.expect(attended(parts.each_ref(), |score, [batch, _, _, key]| {
        hidden_unless((key as f64) < lengths.at(&[batch]), score)
    }));
}

fn multi_head(c: &mut Case) {
    let parts = [(); 3].map(|()| c.floats(&[2, 3, 2 * DEPTH]));
    let mask = c.given(I32, &[2, 3], &[1, 0, 1, 1, 1, 0]);
    let bias = c.floats(&[1, 2, 3, 3]);
    apply!(c, [parts[0], parts[1], parts[2], "", mask, bias], num_heads = Int(2), unidirectional = Int(1));
    c.expect(attended(parts.map(|part| heads(&part, None)).each_ref(), |score, at @ [batch, _, query, key]| {
        hidden_unless(key <= query && mask.at(&[batch, key]) != 0.0, score + bias.at(&at))
    }));
}

/// Turns the heads of `[batch, heads, positions, DEPTH]`, whose first position is `first`.
fn turned(x: &Tensor, [cosines, sines]: [&Tensor; 2], first: usize, is_interleaved: bool) -> Tensor {
    Tensor::from_fn(&x.shape, |i| {
        let (pair, is_second, other) =
            if is_interleaved { (i[3] / 2, i[3] % 2 == 1, i[3] ^ 1) } else { (i[3] % 2, i[3] >= 2, i[3] ^ 2) };
        let angle = [first + i[2], pair];
        let sign = if is_second { 1.0 } else { -1.0 };
        x.at(i) * cosines.at(&angle) + sign * x.at(&[i[0], i[1], i[2], other]) * sines.at(&angle)
    })
}

fn rotary(c: &mut Case, is_standard: bool) {
    let [x, cosines, sines] = [c.floats(&[1, 2, 3, DEPTH]), c.weights(&[9, 2]), c.weights(&[9, 2])];
    if is_standard {
        apply!(c, [x, cosines, sines, c.given(I64, &[1, 3], &[4, 5, 6])], interleaved = Int(1));
    } else {
        apply!(c, [x, c.given(I64, &[1], &[4]), cosines, sines]);
    }
    c.expect(turned(&x, [&cosines, &sines], 4, is_standard));
}

fn grouped(c: &mut Case) {
    let [queries, keys, values] = [4, 2, 2].map(|count| c.floats(&[1, 3, count * DEPTH]));
    let [past_keys, past_values] = [(); 2].map(|()| c.floats(&[1, 2, 2, DEPTH]));
    let [cosines, sines] = [(); 2].map(|()| c.weights(&[9, 2]));
    let lengths = [c.given(I32, &[1], &[4]), c.given(I32, &[], &[5])];
    apply!(
        c,
        [queries, keys, values, past_keys, past_values, lengths[0], lengths[1], cosines, sines],
        num_heads = Int(4),
        kv_num_heads = Int(2),
        do_rotary = Int(1),
        local_window_size = Int(3),
    );
    let [queries, new_keys] = [&queries, &keys].map(|x| turned(&heads(x, None), [&cosines, &sines], 2, false));
    let keys = Tensor::from_fn(&[1, 2, 5, DEPTH], |i| {
        if i[2] < 2 { past_keys.at(i) } else { new_keys.at(&[0, i[1], i[2] - 2, i[3]]) }
    });
    let values = heads(&values, Some(&past_values));
    c.expect(attended([&queries, &keys, &values], |score, [_, _, query, key]| {
        hidden_unless((query..=query + 2).contains(&key), score)
    }));
    c.expect(keys);
    c.expect(values);
}

fn embed(c: &mut Case) {
    let [words, segments] = [c.integers(I32, &[2, 3], 0..=6), c.integers(I32, &[2, 3], 0..=1)];
    let [of_words, of_places, of_segments] = [7, 4, 2].map(|rows| c.weights(&[rows, 5]));
    let [scale, bias] = [(); 2].map(|()| c.weights(&[5]));
    let mask = c.given(I32, &[2, 3], &[1, 1, 0, 1, 1, 1]);
    apply!(c, [words, segments, of_words, of_places, of_segments, scale, bias, mask], epsilon = Float(0.5));
    let sums = Tensor::from_fn(&[2, 3, 5], |i| {
        let row = |table: &Tensor, rows: &Tensor| table.at(&[rows.at(&i[..2]) as usize, i[2]]);
        row(&of_words, &words) + of_places.at(&i[1..]) + row(&of_segments, &segments)
    });
    let unit = normalised(&sums, &scale, true);
    c.expect(Tensor::from_fn(&[2, 3, 5], |i| unit.at(i) + bias.at(&i[2..])));
    c.expect_as(I32, tensor(&[2], &[2, 3]));
    c.expect(sums);
}
