//! Averages under a tent of any width, as Pillow's bilinear filter does. A tent of one pixel is plain bilinear sampling.

use std::ops::Range;

use super::{Converter, Spans, Workspace};

/// The pixels of one axis that an output pixel draws on.
struct Tent {
    centre: f32,
    /// How much the weight falls with each pixel.
    slope: f32,
    inside: Range<usize>,
}

impl Tent {
    #[inline(always)]
    fn weight(&self, pixel: i32) -> f32 {
        (1.0 - (pixel as f32 - self.centre).abs() * self.slope).max(0.0)
    }

    /// Of all its weights, inside the frame or outside: on each side they are a series that falls evenly.
    fn total(&self) -> f32 {
        let side = |nearest: f32| {
            let first = 1.0 - nearest * self.slope;
            let terms = (first / self.slope).ceil().max(0.0);
            terms * (first - 0.5 * (terms - 1.0) * self.slope)
        };
        let fraction = self.centre - self.centre.floor();
        side(fraction) + side(1.0 - fraction)
    }
}

/// The weighted components of an output pixel.
#[derive(Default)]
struct Sums {
    components: [f32; 3],
    weight: f32,
}

impl Converter<'_> {
    #[inline(always)]
    fn tent(&self, axis: usize, centre: f32) -> Tent {
        let radius = self.conversion.radius[axis];
        let source = &self.conversion.source[axis];
        let within = |position: f32| (position as usize).max(source.start).min(source.end);
        Tent { centre, slope: radius.recip(), inside: within(centre - radius + 1.0)..within((centre + radius).ceil()) }
    }

    /// All that an upright conversion reads, and never none.
    pub(super) fn columns_read(&self) -> Range<usize> {
        let conversion = self.conversion;
        let ends = [0, conversion.placed[0].len() - 1].map(|pixel| self.tent(0, conversion.centre(pixel, 0)[0]).inside);
        let source = &conversion.source[0];
        // Rounding may move a plain conversion's taps by one.
        ends[0].start.min(ends[1].start).saturating_sub(1).max(source.start)
            ..(ends[0].end.max(ends[1].end) + 1).min(source.end)
    }

    #[inline(never)]
    fn store_pixel(&self, pixel: usize, sums: Sums, tents: [&Tent; 2], lines: &mut [Vec<f32>; 3]) {
        let conversion = self.conversion;
        let is_seen = sums.weight > 0.0;
        let share = if is_seen { sums.weight.recip() } else { 0.0 };
        let cover = if is_seen && conversion.pads {
            sums.weight / (tents[0].total() * tents[1].total())
        } else {
            is_seen.into()
        };
        for (channel, line) in conversion.channels.iter().zip(lines) {
            let sum: f32 = channel.weights.iter().zip(sums.components).map(|(weight, sum)| weight * sum).sum();
            let level = (sum * share + channel.bias).clamp(0.0, 255.0);
            line[pixel] = (level * cover + conversion.border * (1.0 - cover)) * channel.scale + channel.shift;
        }
    }

    /// For any map, and any place.
    #[inline(never)]
    pub(super) fn pixels_in_turn(&self, line: usize, pixels: Range<usize>, lines: &mut [Vec<f32>; 3]) {
        let conversion = self.conversion;
        for pixel in pixels {
            let centre = conversion.centre(pixel, line);
            let across = self.tent(0, centre[0]);
            let down = self.tent(1, centre[1]);
            let mut sums = Sums::default();
            for y in down.inside.clone() {
                let rows = conversion.components.map(|component| conversion.planes[component.plane].line(y));
                for x in across.inside.clone() {
                    let weight = down.weight(y as i32) * across.weight(x as i32);
                    sums.weight += weight;
                    for at in 0..3 {
                        sums.components[at] += weight * f32::from(rows[at][conversion.components[at].byte(x)]);
                    }
                }
            }
            self.store_pixel(pixel, sums, [&across, &down], lines);
        }
    }

    /// For an upright map, whose lines can be blended first.
    #[inline(always)]
    pub(super) fn smooth_line(&self, line: usize, spans: &Spans, Workspace { blended, lines, .. }: &mut Workspace) {
        let conversion = self.conversion;
        let down = self.tent(1, conversion.centre(0, line)[1]);
        for (number, plane) in conversion.planes.iter().enumerate() {
            let totals = spans.of_plane(number, blended);
            totals.fill(0.0);
            for y in down.inside.clone() {
                let weight = down.weight(y as i32);
                for (total, &level) in totals.iter_mut().zip(&plane.line(y)[spans.read[number].clone()]) {
                    *total += weight * f32::from(level);
                }
            }
        }
        let weight_down: f32 = down.inside.clone().map(|y| down.weight(y as i32)).sum();
        for pixel in 0..conversion.placed[0].len() {
            let across = self.tent(0, conversion.centre(pixel, line)[0]);
            let mut sums = Sums::default();
            for x in across.inside.clone() {
                let weight = across.weight(x as i32);
                sums.weight += weight * weight_down;
                for at in 0..3 {
                    sums.components[at] += weight * blended[spans.place(conversion.components[at], x)];
                }
            }
            self.store_pixel(pixel, sums, [&across, &down], lines);
        }
    }
}
