//! The quantizer rewrites an old model in a later opset. Each rule must keep the outputs as they are.

use edge_tests::*;

use crate::quantizer::{conv, outputs, quantized, sample};

/// The graph lies beside a layer, so that quantizing leaves it in floating point.
#[track_caller]
fn assert_kept(opset: i64, graph: impl Fn(&mut Writer) -> String) {
    let mut w = writer_for(&[&sample(0)]);
    for name in [graph(&mut w), conv(&mut w, "x0", [8, 8, 1])] {
        w.output(&name);
    }
    let file = w.finish(opset);
    let result = quantized(&file).unwrap().bytes;
    outputs(&result)[0].assert_near(&outputs(&file)[0], 1e-6, opset);
    let [before, after] = [file, result].map(|file| open(&file).unwrap().outputs()[0].element_type);
    assert_eq!(before, after);
}

fn second_result(w: &mut Writer) -> String {
    w.graph.node.last_mut().unwrap().output.push("second".into());
    "second".into()
}

#[test]
fn attributes_become_inputs() {
    assert_kept(9, |w| node!(w, "Slice", ["x0"], starts = Ints(&[1]), ends = Ints(&[4]), axes = Ints(&[1])));
    assert_kept(9, |w| node!(w, "TopK", ["x0"], k = Int(3)));
    assert_kept(12, |w| node!(w, "ReduceSum", ["x0"], axes = Ints(&[2])));
    assert_kept(12, |w| node!(w, "Unsqueeze", [node!(w, "Squeeze", ["x0"], axes = Ints(&[0]))], axes = Ints(&[1])));
    assert_kept(12, |w| {
        node!(w, "Split", ["x0"], axis = Int(1), split = Ints(&[3, 5]));
        second_result(w)
    });
}

#[test]
fn bounds_and_pads_take_their_tensor_s_type() {
    for to in [1, 10, 11] {
        let typed = |w: &mut Writer| node!(w, "Cast", ["x0"], to = Int(to));
        assert_kept(10, |w| node!(w, "Clip", [typed(w)], max = Float(1.5)));
        assert_kept(10, |w| node!(w, "Pad", [typed(w)], pads = Ints(&[0, 0, 1, 0, 0, 0, 0, 2]), value = Float(0.5)));
    }
    // Other engines insist on it.
    let mut w = writer_for(&[&sample(0)]);
    let clipped = node!(w, "Clip", [node!(w, "Cast", [conv(&mut w, "x0", [8, 8, 1])], to = Int(10))], min = Float(0.5));
    w.output(&clipped);
    let result = quantized(&w.finish(10)).unwrap().bytes;
    let graph = <edge_compiler::onnx::proto::Model as prost::Message>::decode(&result[..]).unwrap().graph.unwrap();
    let bound = &graph.node.iter().find(|node| node.op_type == "Clip").unwrap().input[1];
    assert_eq!(graph.initializer.iter().find(|tensor| tensor.name == *bound).unwrap().data_type, 10);
}

#[test]
fn resizing_picks_the_same_pixels() {
    for scales in [[3.0, 1.5], [0.75, 0.6], [0.75, 1.5], [2.5, 0.4]] {
        let scales = [1.0, 1.0, scales[0], scales[1]];
        for mode in ["nearest", "linear"] {
            assert_kept(7, |w| node!(w, "Upsample", ["x0"], scales = Floats(&scales), mode = Text(mode)));
            assert_kept(9, |w| node!(w, "Upsample", ["x0", w.floats(&[4], &scales)], mode = Text(mode)));
            assert_kept(10, |w| node!(w, "Resize", ["x0", w.floats(&[4], &scales)], mode = Text(mode)));
        }
    }
    assert_kept(11, |w| {
        node!(w, "Resize", ["x0", w.floats(&[0], &[]), w.floats(&[0], &[]), w.integers(&[1, 8, 5, 17])])
    });
}

#[test]
fn a_negative_index_stays_cold_until_opset_11() {
    for opset in [9, 11] {
        assert_kept(opset, |w| {
            let indices = node!(w, "Sub", [node!(w, "Mul", ["x0", w.floats(&[], &[3.0])]), w.floats(&[], &[3.0])]);
            node!(w, "OneHot", [indices, w.integers(&[4]), w.floats(&[2], &[0.0, 1.0])])
        });
    }
}

#[test]
fn batch_norm_keeps_statistics_for_each_element() {
    for (spatial, shape) in [(0, &[8, 12, 12][..]), (1, &[8])] {
        assert_kept(7, |w| {
            let mut random = Rng::with_seed(0);
            let [scale, bias, mean, variance] =
                [(); 4].map(|()| Tensor::random(&mut random, shape, 1.0).map(f64::abs).store(w));
            node!(w, "BatchNormalization", ["x0", scale, bias, mean, variance], spatial = Int(spatial))
        });
    }
}

#[test]
fn dropout_s_mask_keeps_its_type() {
    for opset in [7, 10] {
        assert_kept(opset, |w| {
            node!(w, "Dropout", ["x0"], ratio = Float(0.3));
            second_result(w)
        });
    }
}

#[test]
fn softmax_and_its_kin_still_join_the_later_axes() {
    for operator in ["Softmax", "LogSoftmax", "Hardmax"] {
        assert_kept(12, |w| node!(w, operator, ["x0"]));
        assert_kept(12, |w| node!(w, operator, ["x0"], axis = Int(-2)));
    }
}

#[test]
fn scatter_takes_its_later_name() {
    assert_kept(9, |w| {
        let at = w.constant(DType::I64, &[1, 1, 1, 2], &[3i64, 5]);
        node!(w, "Scatter", ["x0", at, w.floats(&[1, 1, 1, 2], &[7.0, 9.0])], axis = Int(2))
    });
}
