//! What the compiler makes of whole graphs.

use std::sync::Arc;

use edge_boards::Target;
use edge_compiler::onnx::{Source, proto};
use edge_engine::{Options, Pool};
use edge_kernels_cpu::Cpu;
use edge_tests::random_graph::{random_graph, without_counts};
use edge_tests::*;
use prost::Message;

#[test]
fn optimised_plans_agree_with_unoptimised_ones() {
    for case in cases(600) {
        let (file, input) = random_graph(case);
        let options = edge_compiler::Options { unoptimised: true, ..Default::default() };
        let plain =
            edge_compiler::compile(&Source::new(without_counts(case), None).unwrap(), &options, Target::PORTABLE)
                .unwrap();
        let verified =
            edge_plan::verify(plain.program, plain.weights.len()).unwrap_or_else(|error| panic!("{case}: {error}"));
        let plain = edge_runtime::Model::new(verified, plain.weights.into(), Cpu::portable()).unwrap();
        let expected = run(&mut Arc::new(plain).session(&Pool::single_threaded()).unwrap(), &[&input]).unwrap();

        // Every other one is compiled for another processor, and repacked.
        let set = KernelSet::ALL[case as usize / 2 % KernelSet::ALL.len()];
        let model = if case % 2 == 0 { open(&file) } else { open(&compiled_for(set, &file, None)) };
        let model = model.unwrap_or_else(|error| panic!("{case}: {error}"));
        let mut session = session(&model, 1 + case as usize / 2 % 2);
        let outputs = run(&mut session, &[&input]).unwrap();
        outputs.iter().zip(&expected).for_each(|(got, wanted)| got.assert_near(wanted, 5e-5, case));
        session.run().unwrap();
        assert_eq!(
            run(&mut session, &[]).unwrap(),
            outputs,
            "a run changed its input, or depends on the last, in {case}"
        );
    }
}

#[test]
fn a_residual_block_is_two_steps_between_its_changes_of_layout() {
    let mut random = Rng::with_seed(0);
    let mut w = writer_for(&[&Tensor::random(&mut random, &[1, 8, 6, 6], 1.0)]);
    let start = node!(w, "MaxPool", ["x0"], kernel_shape = Ints(&[2, 2]));
    let mut x = start.clone();
    for activation in ["Relu", "Identity"] {
        let [scale, bias, mean, variance] =
            [(); 4].map(|()| Tensor::random(&mut random, &[8], 1.0).map(f64::abs).store(&mut w));
        x = node!(w, "Conv", [x, Tensor::random(&mut random, &[8, 8, 3, 3], 1.0).store(&mut w)], pads = Ints(&[1; 4]));
        x = node!(w, activation, [node!(w, "BatchNormalization", [x, scale, bias, mean, variance])]);
    }
    let y = node!(w, "Relu", [node!(w, "Add", [x, start])]);
    let steps = open(&finish(w, &[&y])).unwrap().steps();
    assert_eq!(steps.iter().map(|step| step.kind).collect::<Vec<_>>(), ["copy", "pool", "conv", "conv", "copy"]);
    assert_eq!(steps[3].nodes.len(), 4);
}

#[test]
fn nodes_may_come_in_any_order_but_not_in_a_cycle() {
    let (file, input) = random_graph(3);
    let mut model = proto::Model::decode(&file[..]).unwrap();
    model.graph.as_mut().unwrap().node.reverse();
    let outputs =
        [file, model.encode_to_vec()].map(|file| run(&mut session(&open(&file).unwrap(), 1), &[&input]).unwrap());
    outputs[1][0].assert_near(&outputs[0][0], 1e-5, ());

    let mut w = writer_for(&[&input]);
    let y = node!(w, "Relu", [node!(w, "Relu", ["relu_2"])]);
    assert_refused(open(&finish(w, &[&y])), &["cycle"]);
}

#[test]
fn a_branch_that_the_shapes_forbid_fails_only_when_taken() {
    let inputs = [1.0, -1.0].map(|value| Tensor::from_fn(&[3], |_| value));
    let mut w = writer_for(&[&inputs[0]]);
    let mut valid = w.branch();
    let mut invalid = w.branch();
    let results = [node!(valid, "Neg", ["x0"]), node!(invalid, "Reshape", ["x0", invalid.integers(&[2])])];
    valid.output(&results[0]);
    invalid.output(&results[1]);
    let test = node!(w, "Greater", [node!(w, "ReduceSum", ["x0"]), w.floats(&[], &[0.0])]);
    let y = node!(w, "If", [test], then_branch = Graph(valid.graph), else_branch = Graph(invalid.graph));
    let mut session = session(&open(&finish(w, &[&y])).unwrap(), 1);
    assert_refused(run(&mut session, &[&inputs[1]]), &[&results[1]]);
    assert_eq!(run(&mut session, &[&inputs[0]]).unwrap()[0], inputs[1]);
}

#[test]
fn local_functions_are_inlined() {
    let x = Tensor::from_fn(&[4], |at| at[0] as f64);
    let mut w = writer_for(&[&x]);
    let mut body = Writer::default();
    let y = node!(w, "Square", [node!(w, "Square", ["x0"])]);
    let square = node!(body, "Mul", ["a", "a"]);
    w.graph.node.iter_mut().for_each(|node| node.domain = "mine".into());
    w.output(&y);
    let mut model = w.model(OPSET);
    let input = vec!["a".into()];
    let output = vec![square];
    let node = body.graph.node;
    model.functions.push(proto::Function {
        name: "Square".into(),
        domain: "mine".into(),
        input,
        output,
        node,
        ..Default::default()
    });
    assert_eq!(
        run(&mut session(&open(&model.encode_to_vec()).unwrap(), 1), &[&x]).unwrap()[0].values,
        [0.0, 1.0, 16.0, 81.0]
    );
}

#[test]
fn an_integer_mean_of_scattered_values_rounds_down() {
    let mut w = Writer::default();
    let y = node!(
        w,
        "ScatterElements",
        [w.integers(&[-2, 8]), w.integers(&[0, 1]), w.integers(&[-3, 5])],
        reduction = Text("mean")
    );
    assert_eq!(run(&mut session(&open(&finish(w, &[&y])).unwrap(), 1), &[]).unwrap()[0].values, [-3.0, 6.0]);
}

#[test]
fn what_cannot_be_planned_is_refused_by_name() {
    let start = || writer_for(&[&Tensor::from_fn(&[1, 1, 8], |_| 0.0)]);
    let mut w = start();
    let nodes = ["Multigrid", "Fourier", "Fourier"].map(|operator| node!(w, operator, ["x0"]));
    assert_refused(open(&finish(w, &[&nodes[0]])), &[&nodes[0], &nodes[1], &nodes[2], "help:"]);

    let mut w = start();
    let y = node!(w, "Relu", ["x0"], slope = Float(1.0));
    assert_refused(open(&finish(w, &[&y])), &[&y, "slope"]);

    let mut w = start();
    let y = node!(w, "ConstantOfShape", [w.input("size", DType::I64, &[1])]);
    assert_refused(open(&finish(w, &[&y])), &[&y, "no bound", "help:"]);

    let mut w = start();
    let sizes = || Ints(&[2]);
    let ceil = || Int(1);
    let y = node!(
        w,
        "AveragePool",
        ["x0"],
        kernel_shape = sizes(),
        strides = sizes(),
        dilations = sizes(),
        ceil_mode = ceil(),
        count_include_pad = ceil()
    );
    assert_refused(open(&finish(w, &[&y])), &[&y, "disagree"]);
}

#[test]
fn shapes_are_bound_or_asked_for() {
    let mut w = Writer::default();
    let y = node!(w, "Relu", [w.input("left", DType::F32, &[-1, 3, -2])]);
    let file = finish(w, &[&y]);
    let with = |name: &str, shape: &[usize]| Options::default().shape(name, shape).from_owned(file.clone());
    assert_refused(open(&file), &["\"left\"", "[free1, 3, free2]", "--shape left="]);
    assert_refused(with("right", &[1, 3, 5]), &["no input \"right\"", "\"left\""]);
    assert_refused(with("left", &[1, 4, 5]), &["[1, 4, 5]"]);
    assert_refused(with("left", &[1 << 20, 3, 1 << 20]), &["limit"]);
    assert_eq!(with("left", &[2, 3, 5]).unwrap().outputs()[0].shape, [2, 3, 5]);
}

#[test]
fn the_highest_of_two_opsets_counts() {
    let x = Tensor::from_fn(&[1, 2, 2], |_| 0.0);
    for versions in [[11, 13], [13, 11]] {
        let mut w = writer_for(&[&x]);
        let y = node!(w, "Softmax", ["x0"], axis = Int(1));
        w.output(&y);
        let mut model = w.model(versions[0]);
        model.opset_import.push(proto::Opset { domain: "ai.onnx".into(), version: versions[1] });
        assert_eq!(run_once(&model.encode_to_vec(), &[&x])[0].values, [0.5; 4]);
    }
}

#[test]
fn the_help_for_an_unbound_shape_suggests_likely_sizes() {
    let cases: [(&[&str], &str); 4] = [
        (&["frames", "batch", "40"], "100x1x40"),
        (&["a", "b2", "c2", "d"], "1x3x224x224"),
        (&["N", "height", "width", "3"], "1x224x224x3"),
        (&["2", "batch_size", "128"], "2x1x128"),
    ];
    for (names, example) in cases {
        let mut w = Writer::default();
        w.input("x", DType::F32, &[]);
        let dimension =
            |name: &&str| proto::Dimension { dim_value: name.parse().ok(), dim_param: Some(name.to_string()) };
        let declared = w.graph.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
        declared.shape = Some(proto::Shape { dim: names.iter().map(dimension).collect() });
        assert_refused(open(&finish(w, &["x"])), &[&format!("--shape x={example}")]);
    }
}

#[test]
fn a_dilated_layer_multiplies_only_the_taps_that_meet_its_input() {
    let random = &mut Rng::with_seed(0);
    let x = Tensor::random(random, &[1, 8, 5, 9], 1.0);
    let weights = Tensor::random(random, &[8, 8, 3, 3], 1.0);
    let mut w = writer_for(&[&x]);
    let stored = w.floats(&signed(&weights.shape), &weights.floats());
    let y = node!(w, "Conv", ["x0", stored], dilations = Ints(&[6, 6]), pads = Ints(&[6; 4]));
    let file = finish(w, &[&y]);
    // Only the middle row of taps meets five rows, while all three columns meet nine.
    assert_eq!(open(&file).unwrap().steps().iter().map(|step| step.multiply_adds).sum::<u64>(), 5 * 9 * 8 * 8 * 3);
    let expected = Tensor::from_fn(&x.shape, |at| {
        let columns =
            (0..3).filter_map(|tap| Some((tap, (at[3] + 6 * tap).checked_sub(6).filter(|&column| column < 9)?)));
        let terms = columns.flat_map(|place| (0..8).map(move |channel| (place, channel)));
        terms
            .map(|((tap, column), channel)| weights.at(&[at[1], channel, 1, tap]) * x.at(&[0, channel, at[2], column]))
            .sum()
    });
    crate::check(&file, &[&x], &expected, 1e-5, 0);
}
