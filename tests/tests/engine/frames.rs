//! Camera frames against a plain conversion.

use edge_engine::{ColorSpace, Fit, Frame, ImageOptions, Options, PixelFormat, Region};
use edge_tests::*;

type Planes = Vec<(Vec<u8>, usize)>;

/// Red, green and blue, not yet clamped, by the standards' own rounded constants.
fn pixel(format: PixelFormat, space: ColorSpace, planes: &Planes, x: usize, y: usize) -> [f64; 3] {
    let line = |plane: usize| if plane == 0 || format == PixelFormat::Nv16 { y } else { y / 2 };
    let at = |plane: usize, x: usize| f64::from(planes[plane].0[line(plane) * planes[plane].1 + x]);
    let [luma, u, v] = match format {
        PixelFormat::Nv21 => [at(0, x), at(1, x / 2 * 2 + 1), at(1, x / 2 * 2)],
        PixelFormat::Nv12 | PixelFormat::Nv16 => [at(0, x), at(1, x / 2 * 2), at(1, x / 2 * 2 + 1)],
        PixelFormat::I420 => [at(0, x), at(1, x / 2), at(2, x / 2)],
        PixelFormat::Yuyv => [at(0, 2 * x), at(0, x / 2 * 4 + 1), at(0, x / 2 * 4 + 3)],
        PixelFormat::Uyvy => [at(0, 2 * x + 1), at(0, x / 2 * 4), at(0, x / 2 * 4 + 2)],
        PixelFormat::Rgb => return [0, 1, 2].map(|colour| at(0, 3 * x + colour)),
        PixelFormat::Bgr => return [2, 1, 0].map(|colour| at(0, 3 * x + colour)),
        PixelFormat::Rgba => return [0, 1, 2].map(|colour| at(0, 4 * x + colour)),
        PixelFormat::Bgrx => return [2, 1, 0].map(|colour| at(0, 4 * x + colour)),
        PixelFormat::Grey16 => return [(at(0, 2 * x) + 256.0 * at(0, 2 * x + 1)) * 255.0 / 65535.0; 3],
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

pub const FORMATS: [PixelFormat; 12] = {
    use PixelFormat::*;
    [Nv12, I420, Yuyv, Uyvy, Rgb, Bgr, Rgba, Grey, Nv21, Nv16, Bgrx, Grey16]
};

/// With padded lines, but for the last.
fn random_planes(random: &mut Rng, format: PixelFormat, width: usize, height: usize) -> Planes {
    let plane = |plane: usize| {
        let (line, lines) = format.plane_size(plane, width, height);
        let padding = random.usize(..5);
        ((0..(line + padding) * lines - padding).map(|_| random.u8(..)).collect(), line + padding)
    };
    (0..format.planes()).map(plane).collect()
}

/// A model that gives its picture back.
fn mirror(set: KernelSet, image: ImageOptions, [width, height]: [usize; 2]) -> edge_engine::Session {
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &signed(&[3, height, width]));
    session(&Options::default().kernels(set.name()).image("x", image).from_owned(finish(w, &[&x])).unwrap(), 1)
}

#[test]
fn regions_and_antialiasing_match_a_sum_under_a_tent() {
    for case in cases(120) {
        let mut random = Rng::with_seed(case);
        let format = FORMATS[case as usize % FORMATS.len()];
        let sides = [(); 2].map(|()| random.usize(1..50));
        let size = [random.usize(4..90), random.usize(4..8)];
        let planes = random_planes(&mut random, format, sides[0], sides[1]);
        let borrowed: Vec<_> = planes.iter().map(|(bytes, stride)| (&bytes[..], *stride)).collect();
        let mut frame = Frame::new(format, sides[0], sides[1], &borrowed).unwrap();
        let mut image = ImageOptions::default();
        image.border = random.u8(..);
        image.antialias = random.bool();
        let pads = !image.antialias || random.bool();
        if pads {
            let [x, y, width, height] = [-8.0, -8.0, 1.0, 1.0].map(|least| least + 30.0 * random.f32());
            let degrees = pick(&mut random, &[0.0, 0.0, 90.0, -17.0, 200.0]);
            frame = frame.region(Region::rectangle(x, y, width, height).turned(degrees)).unwrap();
        }
        let mut expected = None;
        for set in KernelSet::available() {
            let mut session = mirror(set, image, size);
            let back = session.input(0).unwrap().fill_from(&frame).unwrap();
            let reach = |axis: usize| f64::from(back.scale[axis].hypot(back.shear[axis])).max(1.0);
            let level = |at: &[usize]| {
                let place = <[f32; 2]>::from(back.to_frame(at[2] as f32 + 0.5, at[1] as f32 + 0.5));
                let [across, down] = [0, 1].map(|axis| {
                    let centre = f64::from(place[axis]) - 0.5;
                    let radius = if image.antialias { reach(axis) } else { 1.0 };
                    let taps = (centre - radius).ceil() as i64..=(centre + radius).floor() as i64;
                    taps.map(move |tap| (tap as usize, 1.0 - (tap as f64 - centre).abs() / radius))
                });
                let [mut sum, mut inside, mut total] = [0.0; 3];
                for ((x, share), (y, other)) in across.flat_map(|x| down.clone().map(move |y| (x, y))) {
                    total += share * other;
                    if x < sides[0] && y < sides[1] {
                        inside += share * other;
                        sum += share * other * pixel(format, ColorSpace::Bt601, &planes, x, y)[at[0]];
                    }
                }
                let cover = if pads { inside / total } else { 1.0 };
                (sum / inside.max(1e-30)).clamp(0.0, 255.0) * cover + f64::from(image.border) * (1.0 - cover)
            };
            let expected = expected.get_or_insert_with(|| Tensor::from_fn(&[3, size[1], size[0]], level));
            run(&mut session, &[]).unwrap()[0].assert_near(expected, 5e-4, (case, set));
        }
    }
}

#[test]
fn regions_lie_where_they_say() {
    let frame = Frame::packed(PixelFormat::Grey, 4, 2, &[10, 20, 30, 40, 50, 60, 70, 80]).unwrap();
    let seen = |frame: edge_engine::Result<Frame>, fit: Fit, size: [usize; 2]| {
        let mut image = ImageOptions::default();
        image.fit = fit;
        image.border = 1;
        let mut session = mirror(KernelSet::best(), image, size);
        let back = session.input(0).unwrap().fill_from(&frame.unwrap()).unwrap();
        let levels = run(&mut session, &[]).unwrap().remove(0).values;
        (levels[..size[0] * size[1]].iter().map(|level| level.round() as u8).collect::<Vec<_>>(), back)
    };
    assert_eq!(seen(frame.clone().crop(3, 0, 2, 2), Fit::Stretch, [2, 2]).0, [40, 1, 80, 1]);
    assert_eq!(seen(Ok(frame.clone()), Fit::TopLeft, [4, 3]).0, [10, 20, 30, 40, 50, 60, 70, 80, 1, 1, 1, 1]);

    let turned = Region::rectangle(1.0, -1.0, 2.0, 4.0).turned(90.0);
    let (levels, back) = seen(frame.clone().region(turned), Fit::Stretch, [2, 4]);
    assert_eq!(levels, [40, 80, 30, 70, 20, 60, 10, 50]);
    assert_eq!(back.box_to_frame([0.0, 0.0, 2.0, 1.0]).map(f32::round), [3.0, 0.0, 4.0, 2.0]);

    let mirrored = Region::warp([[-1.0, 0.0, 2.0], [0.0, 1.0, -1.0]], 4.0, 1.0);
    assert_eq!(seen(frame.region(mirrored), Fit::Stretch, [4, 1]).0, [70, 60, 50, 1]);
}

#[test]
fn frames_match_a_plain_conversion() {
    use ColorSpace::*;
    for case in cases(200) {
        let mut random = Rng::with_seed(case);
        let format = FORMATS[case as usize % FORMATS.len()];
        let space = pick(&mut random, &[Bt601, Bt601Full, Bt709, Bt709Full]);
        let [width, height] = [(); 2].map(|()| random.usize(1..60));
        let size = [(); 2].map(|()| random.usize(4..40));
        let planes = random_planes(&mut random, format, width, height);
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
    assert_refused(frame.clone().crop(1, 0, 0, 2), &["empty"]);
    assert_refused(frame.clone().crop(usize::MAX, 0, 2, 2), &["pixels away"]);
    assert_refused(frame.clone().region(Region::rectangle(0.0, 0.0, 2.0, 2.0).turned(f32::NAN)), &["not a number"]);
    assert_refused(frame.clone().region(Region::warp([[1.0, 2.0, 0.0]; 2], 2.0, 2.0)), &["not a number"]);
    assert_refused(
        session(&open(&samples::sampler()).unwrap(), 1).input(0).unwrap().fill_from(&frame),
        &["not a picture"],
    );
}
