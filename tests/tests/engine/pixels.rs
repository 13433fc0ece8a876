//! Who tells the scale of an input's pixels.

use edge_compiler::onnx::proto;
use edge_engine::{ElementType, Frame, ImageOptions, Model, Options, PixelFormat, Result};
use edge_tests::*;
use prost::Message;

/// Applies these operations with a constant, one for each colour, to its input.
fn normalising(dtype: DType, steps: &[(&str, [f32; 3])]) -> proto::Model {
    let mut w = Writer::default();
    let mut x = node!(w, "Cast", [w.input("image", dtype, &[1, 4, 4, 3])], to = Int(1));
    x = node!(w, "Transpose", [x], perm = Ints(&[0, 3, 1, 2]));
    for (operator, colours) in steps {
        x = node!(w, operator, [x, w.floats(&[3, 1, 1], colours)]);
    }
    let y = node!(w, "Tanh", [x]);
    w.output(&y);
    w.model(OPSET)
}

/// What a white pixel becomes in the input.
fn white(model: &Model) -> Result<f32> {
    let mut session = session(model, 1);
    let mut input = session.input(0)?;
    input.fill_from(&Frame::packed(PixelFormat::Grey, 1, 1, &[255])?)?;
    Ok(match input.element_type() {
        ElementType::U8 => input.as_mut_slice::<u8>()?[0].into(),
        ElementType::I8 => input.as_mut_slice::<i8>()?[0].into(),
        _ => input.as_mut_slice::<f32>()?[0],
    })
}

fn white_by_default(model: &proto::Model) -> Result<f32> {
    white(&open(&compiled_for(KernelSet::best(), &model.encode_to_vec(), None))?)
}

#[test]
fn floats_take_no_frame_until_somebody_gives_a_scale() {
    let file = normalising(DType::F32, &[]).encode_to_vec();
    let with = |options: Options| white(&options.from_owned(file.clone())?);
    assert_refused(with(Options::default()), &["\"image\"", "--std 255 for 0 to 1", "--std 1 for 0 to 255"]);
    assert_eq!(with(Options::default().image("image", ImageOptions::default())).unwrap(), 255.0);
    assert_eq!(with(Options::default().raw_pixels(true)).unwrap(), 255.0);
}

#[test]
fn bytes_have_a_scale_by_nature() {
    assert_eq!(white_by_default(&normalising(DType::U8, &[])).unwrap(), 255.0);
    assert_eq!(white_by_default(&normalising(DType::I8, &[])).unwrap(), 127.0);
}

#[test]
fn a_model_that_normalises_tells_what_it_takes() {
    let means = ("Sub", [0.485, 0.456, 0.406]);
    let deviations = ("Div", [0.229, 0.224, 0.225]);
    type Steps<'a> = &'a [(&'a str, [f32; 3])];
    let cases: [(Steps, Option<f32>); 8] = [
        (&[("Div", [255.0; 3])], Some(255.0)),
        (&[("Sub", [127.5; 3]), ("Mul", [0.0078125; 3])], Some(255.0)),
        (&[("Sub", [103.9, 116.8, 123.7])], Some(255.0)),
        (&[("Div", [255.0; 3]), means, deviations], Some(255.0)),
        (&[means, deviations], Some(1.0)),
        (&[("Mul", [2.0; 3]), ("Sub", [1.0; 3])], Some(1.0)),
        // These turn one normalisation into another, or say nothing.
        (&[("Mul", [0.458, 0.448, 0.45]), ("Add", [-0.03, -0.088, -0.188])], None),
        (&[("Mul", [0.5; 3])], None),
    ];
    for (steps, expected) in cases {
        assert_eq!(white_by_default(&normalising(DType::F32, steps)).ok(), expected, "{steps:?}");
    }
}

#[test]
fn an_export_of_ultralytics_takes_fractions_unless_the_caller_says_otherwise() {
    let mut model = normalising(DType::F32, &[]);
    model.metadata_props.push(proto::Entry { key: "author".into(), value: "Ultralytics".into() });
    assert_eq!(white_by_default(&model).unwrap(), 1.0);
    let raw = Options::default().image("image", ImageOptions::default());
    assert_eq!(white(&raw.from_owned(model.encode_to_vec()).unwrap()).unwrap(), 255.0);
}
