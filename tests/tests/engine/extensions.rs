//! Files as other tools save them, each beside the standard graph that it stands for.

use edge_compiler::onnx::proto;
use edge_tests::*;
use prost::Message;

type Build<'a> = &'a dyn Fn(&mut Writer) -> String;

fn constant(w: &mut Writer, shape: &[usize]) -> String {
    Tensor::random(&mut Rng::with_seed(shape.iter().sum::<usize>() as u64), shape, 1.0).store(w)
}

#[track_caller]
fn assert_same(shape: &[usize], tolerance: f64, saved: Build, standard: Build) {
    let x = Tensor::random(&mut Rng::with_seed(0), shape, 2.0);
    let [got, expected] = [saved, standard].map(|build| {
        let mut w = writer_for(&[&x]);
        let y = build(&mut w);
        run_once(&finish(w, &[&y]), &[&x]).remove(0)
    });
    got.assert_near(&expected, tolerance, ());
}

#[test]
fn fused_layers_are_their_parts() {
    assert_same(
        &[1, 4, 5, 5],
        1e-6,
        &|w| {
            let inputs = ["x0".into(), constant(w, &[4, 4, 1, 1]), constant(w, &[4]), "x0".into()];
            let attributes = [("activation", Text("HardSigmoid")), ("activation_params", Floats(&[0.3, 0.4]))];
            w.node("com.microsoft.FusedConv", &inputs.each_ref().map(String::as_str), attributes)
        },
        &|w| {
            let sum = node!(w, "Add", [node!(w, "Conv", ["x0", constant(w, &[4, 4, 1, 1]), constant(w, &[4])]), "x0"]);
            node!(w, "HardSigmoid", [sum], alpha = Float(0.3), beta = Float(0.4))
        },
    );
    assert_same(
        &[3, 4],
        1e-6,
        &|w| {
            let weights = constant(w, &[5, 4]);
            let leaky = Text("LeakyRelu");
            node!(
                w,
                "com.microsoft.FusedGemm",
                ["x0", weights],
                transB = Int(1),
                activation = leaky,
                activation_alpha = Float(0.2)
            )
        },
        &|w| {
            node!(w, "LeakyRelu", [node!(w, "Gemm", ["x0", constant(w, &[5, 4])], transB = Int(1))], alpha = Float(0.2))
        },
    );
    assert_same(
        &[3, 2, 4],
        1e-6,
        &|w| {
            let flags = [("transBatchA", Int(1)), ("transBatchB", Int(1)), ("transB", Int(1)), ("alpha", Float(0.25))];
            w.node("com.microsoft.FusedMatMul", &["x0", "x0"], flags)
        },
        &|w| {
            let [left, right] = [[1, 0, 2], [1, 2, 0]].map(|order| node!(w, "Transpose", ["x0"], perm = Ints(&order)));
            node!(w, "Mul", [node!(w, "MatMul", [left, right]), w.floats(&[], &[0.25])])
        },
    );
}

#[test]
fn the_forms_of_gelu_are_the_standard_ones() {
    let biased = |w: &mut Writer| node!(w, "Add", ["x0", constant(w, &[9])]);
    assert_same(&[9], 1e-6, &|w| node!(w, "com.microsoft.Gelu", ["x0"]), &|w| node!(w, "Gelu", ["x0"]));
    assert_same(&[9], 1e-6, &|w| node!(w, "com.microsoft.BiasGelu", ["x0", constant(w, &[9])]), &|w| {
        node!(w, "Gelu", [biased(w)])
    });
    assert_same(&[9], 1e-6, &|w| node!(w, "com.microsoft.FastGelu", ["x0", constant(w, &[9])]), &|w| {
        node!(w, "Gelu", [biased(w)], approximate = Text("tanh"))
    });
    assert_same(&[9], 1e-6, &|w| node!(w, "com.microsoft.QuickGelu", ["x0"]), &|w| {
        node!(w, "Mul", ["x0", node!(w, "Sigmoid", [node!(w, "Mul", ["x0", w.floats(&[], &[1.702])])])])
    });
}

#[test]
fn a_quantized_choice_rescales_both_sides() {
    let parts = |w: &mut Writer| {
        let [fine, coarse] = [0.02, 0.05].map(|scale| w.floats(&[], &[scale]));
        let zero = w.constant(DType::U8, &[], &[128u8]);
        let [a, b] = [&fine, &coarse].map(|scale| node!(w, "QuantizeLinear", ["x0", scale, zero]));
        [node!(w, "Greater", ["x0", fine]), a, fine, zero.clone(), b, coarse.clone(), zero.clone(), coarse, zero]
    };
    let saved = |w: &mut Writer| {
        let inputs = parts(w);
        w.node("com.microsoft.QLinearWhere", &inputs.each_ref().map(String::as_str), [])
    };
    assert_same(&[40], 0.0, &saved, &|w| {
        let inputs = parts(w);
        let [a, b] = [1, 4].map(|at| node!(w, "DequantizeLinear", [inputs[at], inputs[at + 1], inputs[at + 2]]));
        node!(w, "QuantizeLinear", [node!(w, "Where", [inputs[0], a, b]), inputs[7], inputs[8]])
    });
}

#[test]
fn a_dynamically_quantized_lstm_is_near_its_float_twin() {
    let codes = |w: &mut Writer, rows: i64| {
        let values: Vec<_> = (0..2 * rows * 16).map(|at| (at * at % 101 - 50) as i8).collect();
        w.constant(DType::I8, &[2, rows, 16], &values)
    };
    let both_ways = || [("hidden_size", Int(4)), ("direction", Text("bidirectional"))];
    let saved = |w: &mut Writer| {
        let [of_input, of_state] = [6, 4].map(|rows| codes(w, rows));
        let scale = w.floats(&[2], &[0.01, 0.005]);
        let zero = w.constant(DType::I8, &[2], &[0i8, 3]);
        let inputs = ["x0", &of_input, &of_state, "", "", "", "", "", &scale, &zero, &scale, &zero];
        w.node("com.microsoft.DynamicQuantizeLSTM", &inputs, both_ways())
    };
    assert_same(&[5, 1, 6], 0.01, &saved, &|w| {
        let [of_input, of_state] = [6, 4].map(|rows| {
            let grid = [w.floats(&[2], &[0.01, 0.005]), w.constant(DType::I8, &[2], &[0i8, 3])];
            let real = node!(w, "DequantizeLinear", [codes(w, rows), grid[0], grid[1]], axis = Int(0));
            node!(w, "Transpose", [real], perm = Ints(&[0, 2, 1]))
        });
        w.node("LSTM", &["x0", &of_input, &of_state], both_ways())
    });
}

/// Adds its input to a 2x3 sparse tensor with the values 5 and 7.
fn with_sparse_weights(shape: &[i64], indices: &[i64]) -> Vec<u8> {
    let mut w = writer_for(&[&Tensor::from_fn(&[2, 3], |_| 0.0)]);
    let name = w.floats(&[2], &[5.0, 7.0]);
    w.constant(DType::I64, shape, indices);
    let [values, indices] = std::mem::take(&mut w.graph.initializer).try_into().ok().unwrap();
    w.graph.sparse_initializer.push(proto::SparseTensor { values, indices, dims: vec![2, 3] });
    let y = node!(w, "Add", ["x0", name]);
    finish(w, &[&y])
}

#[test]
fn sparse_weights_are_filled_in() {
    for file in [with_sparse_weights(&[2], &[1, 5]), with_sparse_weights(&[2, 2], &[0, 1, 1, 2])] {
        assert_eq!(run_once(&file, &[])[0].values, [0.0, 5.0, 0.0, 0.0, 0.0, 7.0]);
    }
    assert_refused(open(&with_sparse_weights(&[2], &[1, 6])), &["out of range"]);
    assert_refused(open(&with_sparse_weights(&[2, 2], &[0, 3, 1, 2])), &["out of range"]);
    assert_refused(open(&with_sparse_weights(&[3], &[0, 1, 2])), &["do not match"]);
}

fn in_latin_1(file: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    for start in 0..file.len() - 3 {
        if file[start..].starts_with(b"caf") {
            file[start + 3] += 0x80;
        }
    }
    file
}

#[test]
fn names_in_another_encoding_stay_distinct() {
    let mut w = Writer::default();
    let [a, b] = ["cafi", "cafh"].map(|name| w.input(name, DType::F32, &[1]));
    let y = node!(w, "Sub", [a, b]);
    let file = in_latin_1(&finish(w, &[&y]));
    assert_eq!(open(&file).unwrap().inputs()[0].name, r"caf\xe9");
    assert_eq!(run_once(&file, &[&Tensor::vector(&[5.0]), &Tensor::vector(&[3.0])])[0].values, [2.0]);
}

#[test]
#[cfg(target_os = "linux")]
fn external_data_may_have_a_length_of_zero_and_a_name_in_another_encoding() {
    use std::os::unix::ffi::OsStrExt;
    let mut w = writer_for(&[&Tensor::vector(&[0.0; 2])]);
    let y = node!(w, "Add", ["x0", w.floats(&[2], &[5.0, 7.0])]);
    w.output(&y);
    let folder = tempfile::TempDir::new().unwrap();
    let weights = &mut w.graph.initializer[0];
    std::fs::write(folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9")), std::mem::take(&mut weights.raw_data))
        .unwrap();
    weights.data_location = 1;
    for (key, value) in [("location", "cafi"), ("length", "0")] {
        weights.external_data.push(proto::Entry { key: key.into(), value: value.into() });
    }
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, in_latin_1(&w.model(OPSET).encode_to_vec())).unwrap();
    assert_eq!(run(&mut session(&edge_engine::Model::open(path).unwrap(), 1), &[]).unwrap()[0].values, [5.0, 7.0]);
}

#[test]
fn a_skip_joins_the_norm_s_input() {
    let parts = |w: &mut Writer| [&[3, 9][..], &[9], &[9], &[9]].map(|shape| constant(w, shape));
    let saved = |w: &mut Writer| {
        let [skip, scale, shift, bias] = parts(w);
        node!(w, "com.microsoft.SkipLayerNormalization", ["x0", skip, scale, shift, bias], epsilon = Float(0.1))
    };
    assert_same(&[3, 9], 1e-6, &saved, &|w| {
        let [skip, scale, shift, bias] = parts(w);
        node!(w, "LayerNormalization", [node!(w, "Sum", ["x0", skip, bias]), scale, shift], epsilon = Float(0.1))
    });
}
