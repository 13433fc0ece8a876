//! Outputs that are pictures of the input: masks, classes, depths and colours.

use edge_engine::{Detection, ElementType, Output};
use image::{Rgb, RgbImage};

use super::colour;
use crate::sources::Placed;

/// A shorter side is more likely a list than a picture.
const LEAST_SIDE: usize = 8;
/// From the least of a map's values to the greatest.
const RAMP: [[f64; 3]; 4] = [[10.0, 10.0, 50.0], [120.0, 40.0, 140.0], [240.0, 120.0, 50.0], [255.0, 250.0, 180.0]];

/// The first of an output's batch.
pub struct Map {
    values: Vec<f64>,
    is_whole: bool,
    channels: usize,
    /// The width and the height.
    size: [usize; 2],
    channels_last: bool,
}

fn tint(pixel: &mut Rgb<u8>, colour: Rgb<u8>) {
    pixel.0 = [0, 1, 2].map(|part| pixel[part].midpoint(colour[part]));
}

impl Map {
    pub fn of(output: &Output) -> Option<Self> {
        let (channels, height, width, channels_last) = match *output.shape() {
            [height, width] => (1, height, width, false),
            // A picture's sides are nearer to each other than to its number of channels.
            [.., height, width, channels]
                if height.abs_diff(width) < width.abs_diff(channels) && height >= LEAST_SIDE =>
            {
                (channels, height, width, true)
            }
            [.., channels, height, width] => (channels, height, width, false),
            _ => return None,
        };
        let is_picture = width.min(height) >= LEAST_SIDE && width.max(height) <= 16 * width.min(height);
        let is_whole = !matches!(output.element_type(), ElementType::F16 | ElementType::F32 | ElementType::F64);
        (is_picture && !output.as_bytes().is_empty()).then(|| {
            let mut values = output.to_numbers();
            values.truncate(channels * height * width);
            Self { values, is_whole, channels, size: [width, height], channels_last }
        })
    }

    fn at(&self, cell: usize, channel: usize) -> f64 {
        let cells = self.size[0] * self.size[1];
        self.values[if self.channels_last { cell * self.channels + channel } else { channel * cells + cell }]
    }

    /// Calls `paint` with each pixel of the photo, within some corners, and the cell that covers it.
    fn each_pixel(
        &self,
        picture: &mut RgbImage,
        placed: Placed,
        [left, top, right, bottom]: [f32; 4],
        mut paint: impl FnMut(&mut Rgb<u8>, usize),
    ) {
        let to_input = placed.to_photo.inverse();
        for y in top as u32..picture.height().min(bottom as u32) {
            for x in left as u32..picture.width().min(right as u32) {
                let place = <[f32; 2]>::from(to_input.to_frame(x as f32 + 0.5, y as f32 + 0.5));
                let shares = [0, 1].map(|axis| place[axis] / placed.input[axis] as f32);
                if shares.iter().all(|share| (0.0..1.0).contains(share)) {
                    let [column, line] =
                        [0, 1].map(|axis| ((shares[axis] * self.size[axis] as f32) as usize).min(self.size[axis] - 1));
                    paint(picture.get_pixel_mut(x, y), line * self.size[0] + column);
                }
            }
        }
    }

    /// Tells what it took the map for.
    pub fn paint(&self, picture: &mut RgbImage, placed: Placed, labels: usize) -> &'static str {
        let finite = self.values.iter().copied().filter(|value| value.is_finite());
        let least = finite.clone().fold(f64::INFINITY, f64::min);
        let most = finite.fold(f64::NEG_INFINITY, f64::max);
        let share = |cell: usize, channel: usize| ((self.at(cell, channel) - least) / (most - least)).clamp(0.0, 1.0);
        let mut everywhere = |paint: &dyn Fn(&mut Rgb<u8>, usize)| {
            self.each_pixel(picture, placed, [0.0, 0.0, f32::MAX, f32::MAX], paint);
        };
        match self.channels {
            1 if !self.is_whole => {
                everywhere(&|pixel, cell| {
                    let place = share(cell, 0) * (RAMP.len() - 1) as f64;
                    let [low, high] = [place.floor(), place.ceil()].map(|stop| RAMP[stop as usize]);
                    pixel.0 = [0, 1, 2].map(|part| (low[part] + (high[part] - low[part]) * place.fract()) as u8);
                });
                "a map of values, from dark to light"
            }
            3 if labels != 3 => {
                everywhere(&|pixel, cell| pixel.0 = [0, 1, 2].map(|part| (255.0 * share(cell, part)).round() as u8));
                "three channels as red, green and blue"
            }
            channels => {
                let best =
                    |cell: usize| (0..channels).rev().max_by(|&a, &b| self.at(cell, a).total_cmp(&self.at(cell, b)));
                let class =
                    |cell: usize| if channels == 1 { self.at(cell, 0) as usize } else { best(cell).unwrap_or(0) };
                let classes: Vec<_> = (0..self.size[0] * self.size[1]).map(class).collect();
                everywhere(&|pixel, cell| {
                    classes[cell].checked_sub(1).into_iter().for_each(|own| tint(pixel, colour(own)))
                });
                "a mask of every class but the first"
            }
        }
    }

    /// If these are the prototypes that a detection has coefficients for, it tints the object.
    pub fn paint_instance(&self, picture: &mut RgbImage, placed: Placed, detection: &Detection) {
        if detection.extra.len() != self.channels {
            return;
        }
        self.each_pixel(picture, placed, placed.box_in_photo(detection), |pixel, cell| {
            let terms =
                detection.extra.iter().enumerate().map(|(channel, &own)| f64::from(own) * self.at(cell, channel));
            if terms.sum::<f64>() > 0.0 {
                tint(pixel, colour(detection.class));
            }
        });
    }
}
