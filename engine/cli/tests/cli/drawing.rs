//! Detections and maps, from a photo to names, boxes and a drawing.

use edge_tests::*;

use crate::Folder;

const GREY: [u8; 3] = [100; 3];

/// With a photo that is twice as wide as it is high, and twice as wide as the models' inputs.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("yolo.onnx", samples::stock_yolo());
    image::RgbImage::from_pixel(128, 64, GREY.into()).save(folder.path("photo.png")).unwrap();
    folder
}

fn pixel(folder: &Folder, x: u32, y: u32) -> [u8; 3] {
    image::open(folder.path("drawn.png")).unwrap().into_rgb8()[(x, y)].0
}

#[test]
fn a_stock_export_needs_no_options() {
    let folder = folder();
    folder.output("compile yolo.onnx -o yolo.edge");
    for model in ["yolo.onnx", "yolo.edge"] {
        let output = folder.output(&format!("run {model} --input photo.png --draw drawn.png --output-dir out"));
        assert!(output.contains("2 found\n  0.90 cat at (16, 16) to (48, 48)\n  0.50 d'Artagnan"), "{output}");
        assert_eq!(
            [pixel(&folder, 32, 47), pixel(&folder, 32, 44), pixel(&folder, 100, 60)],
            [[255, 205, 40], GREY, GREY]
        );
        assert!(folder.path("out/output_0.npy").exists() && !folder.path("out/output_1.npy").exists());
    }
}

#[test]
fn limits_and_labels_are_stored() {
    let folder = folder();
    folder.write("labels.txt", "\u{feff}tabby\r\nterrier\r\n");
    folder.output(
        "compile yolo.onnx -o yolo.edge --detections yolo --min-score 0.6 --max-overlap 0.95 --labels labels.txt",
    );
    let output = folder.output("run yolo.edge --input photo.png");
    assert!(
        output.starts_with("detections: float32 2x6\n  2 found\n  0.90 tabby") && output.contains("0.80 tabby"),
        "{output}"
    );
    assert_eq!(folder.json("inspect yolo.edge")["labels"][1], "terrier");
    folder.assert_error("run yolo.edge --input photo.png --min-score 0.1", &["compiled already"]);
    folder.assert_error("run model.onnx --input photo.png --std 1 --min-score 0.1", &["--detections yolo"]);
    folder.assert_error("run yolo.onnx --input photo.png --min-score 25", &["between 0 and 1"]);
}

#[test]
fn masks_and_depths_are_drawn_where_they_lie_in_the_photo() {
    let folder = folder();
    // Within the letterbox, the photo's lower right quarter.
    let is_marked = |at: &[usize]| at[2] >= 8 && at[3] >= 8;
    for (channels, subject, marked, plain) in
        [(2, "a mask", [177, 152, 70], GREY), (1, "values", [255, 250, 180], [10, 10, 50])]
    {
        let mut w = Writer::default();
        w.input("x", DType::F32, &[1, 3, 64, 64]);
        let map = Tensor::from_fn(&[1, channels, 16, 16], |at| (is_marked(at) == (at[1] + 1 == channels)).into())
            .store(&mut w);
        let map = node!(w, "Identity", [map]);
        folder.write("map.onnx", finish(w, &[&map]));
        assert!(
            folder.output("run map.onnx --input photo.png --std 1 --fit letterbox --draw drawn.png").contains(subject)
        );
        assert_eq!([pixel(&folder, 65, 33), pixel(&folder, 62, 33), pixel(&folder, 65, 30)], [marked, plain, plain]);
    }
}

#[test]
fn a_drawing_needs_a_subject_and_a_file_of_its_own() {
    let folder = folder();
    folder.assert_error("run model.onnx --input photo.png --std 1 --draw drawn.png", &["no output is"]);
    folder.assert_error("run yolo.onnx --input images=photo.png --draw ./photo.png", &["replace the input"]);
    folder.assert_error("run yolo.onnx --input photo.png --draw drawn.jpg", &[".png"]);
}

#[test]
fn a_sixteen_bit_picture_keeps_its_low_bits() {
    let folder = folder();
    image::ImageBuffer::from_pixel(8, 8, image::Luma([1000u16])).save(folder.path("depth.png")).unwrap();
    folder.output("run model.onnx --input depth.png --std 1 --output-dir out");
    assert!(folder.read_npy("out/output_0.npy").iter().all(|level| (257.0 * level - 1000.0).abs() < 0.01));
}
