//! YOLO heads against a plain suppression, and outputs that have their rows already.

use edge_engine::{DetectionOptions, Device, Fit, Head, Options, Session};
use edge_tests::*;

fn with_head(head: Head) -> DetectionOptions {
    let mut options = DetectionOptions::default();
    options.head = head;
    options
}

/// A model whose output is its input.
fn passing_on(shape: &[i64]) -> Vec<u8> {
    let mut w = Writer::default();
    let y = node!(w, "Identity", [w.input("x", DType::F32, shape)]);
    finish(w, &[&y])
}

/// Each as its picture, corners, score and class.
fn found(session: &Session) -> Vec<(usize, [f32; 4], f32, usize)> {
    session.detections().unwrap().map(|own| (own.picture, own.corners, own.score, own.class)).collect()
}

fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}

fn plain_detections(
    rows: &[f32],
    columns: usize,
    is_v5: bool,
    options: DetectionOptions,
) -> Vec<([f32; 4], f32, usize)> {
    let decode = |row: &[f32]| {
        let scores = &row[4 + usize::from(is_v5)..];
        let class = (0..scores.len()).rev().max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap();
        let corners = [0, 1, 2, 3].map(|side| row[side % 2] + [-0.5, 0.5][side / 2] * row[2 + side % 2]);
        (corners, scores[class] * if is_v5 { row[4] } else { 1.0 }, class)
    };
    let mut boxes: Vec<_> = rows.chunks(columns).map(decode).filter(|own| own.1 > options.min_score).collect();
    boxes.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut kept: Vec<([f32; 4], f32, usize)> = Vec::new();
    for own in boxes {
        if kept.iter().all(|better| better.2 != own.2 || overlap(better.0, own.0) <= options.max_overlap) {
            kept.push(own);
        }
    }
    kept.truncate(options.max_count);
    kept
}

fn heads_match(device: Device, quick: u64) {
    for case in cases(quick) {
        let mut random = Rng::with_seed(case);
        let is_v5 = random.bool();
        let columns = 4 + usize::from(is_v5) + random.usize(1..5);
        let boxes = random.usize(20..90);
        let batch = pick(&mut random, &[1, 1, 2]);
        let mut detections = with_head(Head::Yolo);
        detections.min_score = pick(&mut random, &[0.0, 0.25, 0.6, 1.0]);
        detections.max_overlap = random.f32();
        detections.max_count = pick(&mut random, &[3, 300]);
        let in_order = |batch, boxes, columns| if is_v5 { [batch, boxes, columns] } else { [batch, columns, boxes] };
        let (least_batch, most_boxes) = pick(&mut random, &[(batch, boxes), (1, boxes), (batch, boxes + 9)]);
        let ranges = [least_batch..=batch, boxes..=most_boxes, columns..=columns];
        let ranges = in_order(0, 1, 2).map(|axis| ranges[axis].clone());
        let options = Options::default().device(device).detections(detections).shapes("x", &ranges);
        let mut session = session(&options.from_owned(passing_on(&[-1; 3])).unwrap(), 2);

        let rows = Tensor::from_fn(&[batch, boxes, columns], |at| {
            f64::from(random.f32() * if at[2] < 4 { 32.0 } else { 1.0 })
        });
        let head = Tensor::from_fn(&in_order(batch, boxes, columns), |at| rows.at(&in_order(at[0], at[1], at[2])));
        run_at(&mut session, &[&head]).unwrap();
        let mut expected = Vec::new();
        for (picture, rows) in rows.floats().chunks(boxes * columns).enumerate() {
            let own = plain_detections(rows, columns, is_v5, detections);
            expected.extend(own.into_iter().map(|(corners, score, class)| (picture, corners, score, class)));
        }
        assert_eq!(found(&session), expected, "{case}");
    }
}

#[test]
fn a_raw_head_gives_what_a_plain_suppression_keeps() {
    heads_match(Device::Cpu, 60);
}

#[test]
#[ignore = "needs CUDA"]
fn a_raw_head_gives_the_same_with_cuda() {
    heads_match(Device::Cuda, 30);
}

#[test]
fn a_stock_export_keeps_its_head_and_gains_detections() {
    let model = Options::default().detections(with_head(Head::Auto)).from_owned(samples::stock_yolo()).unwrap();
    assert_eq!(model.labels(), ["cat", "d'Artagnan (狗)"]);
    assert_eq!(model.detections(), Some((1, 0.25)));
    assert_eq!(model.inputs()[0].image.unwrap().fit, Fit::Letterbox);
    let mut session = session(&model, 1);
    assert_eq!(run(&mut session, &[]).unwrap()[0].shape, [1, 6, 84]);
    assert_eq!(found(&session), [(0, [8.0, 24.0, 24.0, 40.0], 0.9, 0), (0, [8.0, 28.0, 24.0, 36.0], 0.5, 1)]);

    let other = Options::default().detections(with_head(Head::Auto)).from_owned(passing_on(&[1, 6, 84])).unwrap();
    assert_eq!((other.detections(), other.outputs().len()), (None, 1));
}

#[test]
fn labels_tell_a_transposed_head_from_one_with_objectness() {
    let head = Tensor::from_fn(&[1, 9, 6], |at| if at[1] == 0 { [4.0, 4.0, 2.0, 2.0, 0.5, 0.75][at[2]] } else { 0.0 });
    for (labels, score, class) in [(&["a"][..], 0.375, 0), (&["a", "b"], 0.75, 1)] {
        let options = Options::default().detections(with_head(Head::Yolo)).labels(labels.iter().copied());
        let mut session = session(&options.from_owned(passing_on(&[1, 9, 6])).unwrap(), 1);
        run(&mut session, &[&head]).unwrap();
        assert_eq!(found(&session), [(0, [3.0, 3.0, 5.0, 5.0], score, class)]);
    }
}

#[test]
fn rows_count_if_they_score_with_or_without_a_batch() {
    let values = [1.0, 2.0, 3.0, 4.0, 0.5, 7.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0].repeat(2);
    for (shape, second_picture) in [(vec![4, 6], 0), (vec![2, 2, 6], 1)] {
        let model = Options::default().detections(with_head(Head::Rows)).from_owned(passing_on(&signed(&shape)));
        let mut session = session(&model.unwrap(), 1);
        run(&mut session, &[&Tensor { shape, values: values.clone() }]).unwrap();
        assert_eq!(found(&session), [0, second_picture].map(|picture| (picture, [1.0, 2.0, 3.0, 4.0], 0.5, 7)));
    }
}

#[test]
fn what_is_no_head_is_refused() {
    let with = |head, shape: &[i64]| Options::default().detections(with_head(head)).from_owned(passing_on(shape));
    assert_refused(with(Head::Yolo, &[1, 3, 8, 8]), &["no output is a table"]);
    assert_refused(with(Head::Yolo, &[1, 4, 100]), &["not a YOLO head"]);
    assert_refused(with(Head::Rows, &[1, 84, 8400]), &["--detections yolo"]);
    let mislabelled = Options::default().detections(with_head(Head::Yolo)).labels(["a"; 7]);
    assert_refused(mislabelled.from_owned(passing_on(&[1, 84, 200])), &["7 labels", "80 scores"]);
    assert_refused(session(&open(&passing_on(&[4, 6])).unwrap(), 1).detections(), &["--detections"]);
}
