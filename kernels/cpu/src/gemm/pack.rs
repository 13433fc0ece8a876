//! Weights as panels: `[group][panel][depth][width]`, the last panel of each group padded with zeros.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Panels {
    pub groups: usize,
    /// Output channels in each group.
    pub columns: usize,
    /// Products summed into each output.
    pub depth: usize,
    pub width: usize,
}

impl Panels {
    pub fn dims(self) -> [usize; 4] {
        [self.groups, self.columns.div_ceil(self.width), self.depth, self.width]
    }

    pub fn values(self) -> usize {
        self.dims().iter().product()
    }

    /// Fills `packed`, which is zeroed. `column(channel, values)` writes one output channel's `depth` weights.
    pub fn pack(self, packed: &mut [f32], mut column: impl FnMut(usize, &mut [f32]), buffer: &mut [f32]) {
        let panels = self.dims()[1];
        for (index, panel) in packed.chunks_exact_mut((self.depth * self.width).max(1)).enumerate() {
            let (group, first) = (index / panels, index % panels * self.width);
            let columns = self.width.min(self.columns - first);
            for (offset, values) in buffer.chunks_exact_mut(self.depth).take(columns).enumerate() {
                column(group * self.columns + first + offset, values);
            }
            for (k, row) in panel.chunks_exact_mut(self.width).enumerate() {
                for (offset, value) in row[..columns].iter_mut().enumerate() {
                    *value = buffer[offset * self.depth + k];
                }
            }
        }
    }

    /// The length of the `buffer` that [`Self::pack`] needs.
    pub fn buffer_values(self) -> usize {
        self.depth * self.width
    }

    /// Reads one output channel's weights back.
    pub fn unpack_column(self, packed: &[f32], channel: usize, values: &mut [f32]) {
        let (group, column) = (channel / self.columns, channel % self.columns);
        let panel = &packed[(group * self.dims()[1] + column / self.width) * self.depth * self.width..];
        for (k, value) in values.iter_mut().enumerate() {
            *value = panel[k * self.width + column % self.width];
        }
    }
}
