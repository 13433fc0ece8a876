//! Bilinear resizing of an upright part of the frame.
//!
//! The two source lines of every plane are blended, a whole vector at a time. Each component is then sampled from that line.

use edge_simd::{Arithmetic, MAX_LANES, Simd};

use super::{Converter, Spans, Workspace};

impl Converter<'_> {
    /// The two source positions on either side of an output position, and the weight of the second.
    fn neighbours(&self, axis: usize, index: usize) -> ([usize; 2], f32) {
        let first = self.conversion.source[axis].start;
        let last = self.conversion.source[axis].end - 1;
        let centre = self.conversion.origin[axis] + (index as f32 + 0.5) * self.conversion.step[axis] - 0.5;
        let centre = centre.max(first as f32).min(last as f32);
        ([(centre as usize).min(last), (centre as usize + 1).min(last)], centre.fract())
    }

    /// # Panics
    /// Unless every tap of the workspace is then a place in its blended line.
    pub(super) fn find_taps(&self, spans: &Spans, workspace: &mut Workspace) {
        for (index, taps) in workspace.taps[..self.conversion.placed[0].len()].iter_mut().enumerate() {
            let (columns, fraction) = self.neighbours(0, index);
            workspace.fractions[index] = fraction;
            for (taps, component) in taps.iter_mut().zip(self.conversion.components) {
                *taps = columns.map(|x| spans.place(component, x) as u32);
            }
        }
        let length = workspace.blended.len();
        assert!(workspace.taps.as_flattened().as_flattened().iter().all(|&tap| (tap as usize) < length));
    }

    #[inline(always)]
    fn blend(&self, index: usize, spans: &Spans, blended: &mut [f32]) {
        let (lines, fraction) = self.neighbours(1, index);
        for (number, plane) in self.conversion.planes.iter().enumerate() {
            let [above, below] = lines.map(|y| &plane.line(y)[spans.read[number].clone()]);
            let values = spans.of_plane(number, blended).iter_mut().zip(above);
            if fraction == 0.0 || above.as_ptr() == below.as_ptr() {
                for (value, &above) in values {
                    *value = f32::from(above);
                }
            } else {
                for ((value, &above), &below) in values.zip(below) {
                    *value = f32::from(above) * (1.0 - fraction) + f32::from(below) * fraction;
                }
            }
        }
    }

    /// # Safety
    /// `find_taps` has filled the workspace.
    #[inline(always)]
    pub(super) unsafe fn straight_line<S: Simd>(&self, s: S, line: usize, spans: &Spans, workspace: &mut Workspace) {
        let Workspace { blended, taps, fractions, lines } = workspace;
        self.blend(line, spans, blended);
        for start in (0..self.conversion.placed[0].len()).step_by(S::LANES) {
            let taps = &taps[start..start + S::LANES];
            let mut components = [s.splat(0.0); 3];
            // SAFETY: `find_taps` checked every tap. Slicing `taps` checked these lanes, and `Workspace::new` made
            // `fractions` as long as that table.
            unsafe {
                let fraction = s.load(fractions.as_ptr().add(start));
                for component in 0..3 {
                    let mut left = [0.0; MAX_LANES];
                    let mut right = [0.0; MAX_LANES];
                    for lane in 0..S::LANES {
                        left[lane] = *blended.get_unchecked(taps[lane][component][0] as usize);
                        right[lane] = *blended.get_unchecked(taps[lane][component][1] as usize);
                    }
                    let left = s.load(left.as_ptr());
                    let right = s.load(right.as_ptr());
                    components[component] = (right - left).mul_add(fraction, left);
                }
            }
            self.colour(s, components, start, lines);
        }
    }
}
