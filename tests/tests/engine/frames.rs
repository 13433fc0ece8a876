//! Camera frames against a plain conversion.

use edge_engine::{ColorSpace, Fit, Frame, ImageOptions, Options, PixelFormat};
use edge_tests::*;

type Planes = Vec<(Vec<u8>, usize)>;

/// Red, green and blue, not yet clamped, by the standards' own rounded constants.
fn pixel(format: PixelFormat, space: ColorSpace, planes: &Planes, x: usize, y: usize) -> [f64; 3] {
    let at =
        |plane: usize, x: usize| f64::from(planes[plane].0[if plane == 0 { y } else { y / 2 } * planes[plane].1 + x]);
    let [luma, u, v] = match format {
        PixelFormat::Nv12 => [at(0, x), at(1, x / 2 * 2), at(1, x / 2 * 2 + 1)],
        PixelFormat::I420 => [at(0, x), at(1, x / 2), at(2, x / 2)],
        PixelFormat::Yuyv => [at(0, 2 * x), at(0, x / 2 * 4 + 1), at(0, x / 2 * 4 + 3)],
        PixelFormat::Uyvy => [at(0, 2 * x + 1), at(0, x / 2 * 4), at(0, x / 2 * 4 + 2)],
        PixelFormat::Rgb => return [0, 1, 2].map(|colour| at(0, 3 * x + colour)),
        PixelFormat::Bgr => return [2, 1, 0].map(|colour| at(0, 3 * x + colour)),
        PixelFormat::Rgba => return [0, 1, 2].map(|colour| at(0, 4 * x + colour)),
        _ => return [at(0, x); 3],
    };
    let (luma, [red, green_u, green_v, blue]) = match space {
        ColorSpace::Bt601 => (1.1644 * (luma - 16.0), [1.5960, 0.3918, 0.8130, 2.0172]),
        ColorSpace::Bt601Full => (luma, [1.402, 0.3441, 0.7141, 1.772]),
        ColorSpace::Bt709 => (1.1644 * (luma - 16.0), [1.7927, 0.2132, 0.5329, 2.1124]),
        _ => (luma, [1.5748, 0.1873, 0.4681, 1.8556]),
    };
    let u = u - 128.0;
    let v = v - 128.0;
    [luma + red * v, luma - green_u * u - green_v * v, luma + blue * u]
}

#[test]
fn frames_match_a_plain_conversion() {
    use {ColorSpace::*, PixelFormat::*};
    for case in cases(200) {
        let mut random = Rng::with_seed(case);
        let format = [Nv12, I420, Yuyv, Uyvy, Rgb, Bgr, Rgba, Grey][case as usize % 8];
        let space = pick(&mut random, &[Bt601, Bt601Full, Bt709, Bt709Full]);
        let [width, height] = [(); 2].map(|()| random.usize(1..60));
        let size = [(); 2].map(|()| random.usize(4..40));
        let plane = |plane: usize| {
            let (line, lines) = format.plane_size(plane, width, height);
            let padding = random.usize(..5);
            ((0..(line + padding) * lines - padding).map(|_| random.u8(..)).collect(), line + padding)
        };
        let planes: Planes = (0..format.planes()).map(plane).collect();
        let area =
            [width, height].map(|side| random.usize(..side.div_ceil(2))..side - random.usize(..side.div_ceil(2)));
        let borrowed: Vec<_> = planes.iter().map(|(bytes, stride)| (&bytes[..], *stride)).collect();
        let frame = Frame::new(format, width, height, &borrowed).unwrap().color_space(space);
        let frame = frame.crop(area[0].start, area[1].start, area[0].len(), area[1].len()).unwrap();

        let mut image = ImageOptions::default();
        let (dtype, tolerance) = pick(&mut random, &[(DType::F32, 2e-4), (DType::F16, 1e-3), (DType::U8, 4.5e-3)]);
        if dtype != DType::U8 {
            image.mean = [120.0, 110.0, 100.0];
            image.std = [50.0, 60.0, 70.0];
        }
        image.fit = pick(&mut random, &[Fit::Stretch, Fit::Crop, Fit::Letterbox]);
        image.bgr = random.bool();
        let channels = pick(&mut random, &[3, 3, 1]);
        let is_last = random.bool();
        let shape = if is_last { [2, size[1], size[0], channels] } else { [2, channels, size[1], size[0]] };
        let mut w = Writer::default();
        let y = node!(w, "Gather", [w.input("x", dtype, &signed(&shape)), w.constant(DType::I64, &[], &[1i64])]);
        let file = finish(w, &[&y]);
        for set in KernelSet::available() {
            let model = Options::default().kernels(set.name()).image("x", image).from_owned(file.clone()).unwrap();
            let mut session = session(&model, 1);
            let back = session.input(0).unwrap().fill_picture_from(1, &frame).unwrap();

            let ratios = [0, 1].map(|axis| area[axis].len() as f32 / size[axis] as f32);
            for axis in 0..2 {
                let wanted = match image.fit {
                    Fit::Stretch => ratios[axis],
                    Fit::Crop => ratios[0].min(ratios[1]),
                    _ => {
                        area[axis].len() as f32 / (area[axis].len() as f32 / ratios[0].max(ratios[1])).round().max(1.0)
                    }
                };
                let centre = back.offset[axis] + back.scale[axis] * size[axis] as f32 / 2.0;
                let off_centre = (centre - (area[axis].start + area[axis].end) as f32 / 2.0).abs();
                assert!((back.scale[axis] - wanted).abs() < 1e-5 && off_centre < 0.51 * wanted, "{case}: {back:?}");
            }
            let expected = Tensor::from_fn(&shape[1..], |at| {
                let (channel, y, x) = if is_last { (at[2], at[0], at[1]) } else { (at[0], at[1], at[2]) };
                let place = <[f32; 2]>::from(back.to_frame(x as f32 + 0.5, y as f32 + 0.5)).map(f64::from);
                let colour = if image.bgr && channels == 3 { 2 - channel } else { channel };
                let [x, y] =
                    [0, 1].map(|axis| (place[axis] - 0.5).clamp(area[axis].start as f64, area[axis].end as f64 - 1.0));
                let corners = |at: f64| [(at.floor(), 1.0 - at.fract()), (at.ceil(), at.fract())];
                let term = |((x, across), (y, down)): ((f64, f64), (f64, f64))| {
                    let rgb = pixel(format, space, &planes, x as usize, y as usize);
                    across
                        * down
                        * if channels == 1 { 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2] } else { rgb[colour] }
                };
                let level: f64 = corners(x).into_iter().flat_map(|x| corners(y).map(|y| (x, y))).map(term).sum();
                let inside = (0..2).all(|axis| (area[axis].start as f64..area[axis].end as f64).contains(&place[axis]));
                (if inside { level.clamp(0.0, 255.0) } else { 114.0 } - f64::from(image.mean[colour]))
                    / f64::from(image.std[colour])
            });
            let got = run(&mut session, &[]).unwrap().remove(0);
            let scale = if dtype == DType::U8 {
                114.0 / expected.values.iter().fold(1.0, |most: f64, &value| most.max(value))
            } else {
                1.0
            };
            got.assert_near(&expected, tolerance * scale, (case, set));
        }
    }
}

#[test]
fn frames_that_do_not_fit_are_refused() {
    assert_refused(Frame::packed(PixelFormat::Nv12, 4, 4, &[0; 23]), &["24 bytes, not 23"]);
    assert_refused(Frame::new(PixelFormat::Nv12, 4, 4, &[(&[0; 24], 4)]), &["2 planes"]);
    assert_refused(Frame::new(PixelFormat::Rgb, 2, 2, &[(&[0; 12], 5)]), &["stride of 5"]);
    assert_refused(Frame::new(PixelFormat::Grey, 2, 3, &[(&[0; 12], usize::MAX)]), &["plane 0"]);
    assert_refused(Frame::packed(PixelFormat::Grey, 0, 0, &[]), &["0x0"]);
    let frame = Frame::packed(PixelFormat::Grey, 2, 2, &[0; 4]).unwrap();
    assert_refused(frame.clone().crop(1, 0, 2, 2), &["leaves the 2x2 frame"]);
    assert_refused(
        session(&open(&samples::sampler()).unwrap(), 1).input(0).unwrap().fill_from(&frame),
        &["not a picture"],
    );
}
