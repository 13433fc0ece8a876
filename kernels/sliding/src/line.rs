//! The loops that depthwise convolution and pooling share: each channel is combined only with itself.
//!
//! A register tile is one vector of channels for several neighbouring pixels of a line. Taps outside the input are
//! skipped, so uneven pads and partial windows run the same loops as everything else.

use std::ops::Range;

use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Part, ScratchLayout, Workers, spread};
use edge_vocabulary::Window;

/// How a window's values are combined, and where the results go.
///
/// # Safety
/// For all methods: `lanes` channels from `channel` on exist, and so do the tap and the pixels that are named.
#[allow(clippy::missing_safety_doc)]
pub(super) trait Combine: Copy {
    /// Of the input.
    type Element;
    /// Some channels of an input pixel, or of a tap's weights.
    type Value: Copy;
    type Total: Copy;

    const LANES: usize;
    /// Whether to unroll the usual window widths, which lets neighbouring pixels share their loads.
    const UNROLLED: bool;

    /// As `Lanes::enter`.
    fn enter(self, work: impl FnOnce());

    unsafe fn start(self, channel: usize, lanes: usize) -> Self::Total;
    unsafe fn load(self, source: *const Self::Element, lanes: usize) -> Self::Value;
    unsafe fn weight(self, tap: usize, channel: usize, lanes: usize) -> Self::Value;
    fn add(self, total: Self::Total, value: Self::Value, weight: Self::Value) -> Self::Total;
    /// Completes and stores the results for the columns from `x` on.
    unsafe fn store<const PIXELS: usize>(self, totals: [Self::Total; PIXELS], x: usize, channel: usize, lanes: usize);
}

/// The part of a [`Combine`] that comes from the lanes `L` in its field `l`.
macro_rules! combines_lanes {
    ($unrolled:literal) => {
        type Element = L::Element;
        type Value = L::Vector;
        type Total = L::Vector;

        const LANES: usize = L::LANES;
        const UNROLLED: bool = $unrolled;

        #[inline(always)]
        fn enter(self, work: impl FnOnce()) {
            self.l.enter(work);
        }

        #[inline(always)]
        unsafe fn load(self, source: *const L::Element, lanes: usize) -> L::Vector {
            // SAFETY: the caller's contract.
            unsafe { self.l.load_up_to(source, lanes) }
        }
    };
}

/// With no more lanes, layers that leave some empty are too rare to repay the code of wide tiles.
const FEW_LANES: usize = 8;

/// Where `squares` takes most 3x3 layers, one tile here is enough for the others.
const HAS_SQUARES: bool = cfg!(target_arch = "aarch64");

/// A line of the input under the window.
#[derive(Clone, Copy)]
struct Row {
    pixels: *const u8,
    first_tap: usize,
}

/// The part of the scratch that lists the lines under a window.
#[derive(Clone, Copy)]
pub(super) struct RowList(Part<Row>);

impl RowList {
    pub fn take(layout: &mut ScratchLayout, window: &Window) -> Self {
        Self(layout.take(window.size[0] * window.size[1]))
    }

    /// For a kernel that needs no other scratch: the list, and the bytes in all.
    pub fn alone(window: &Window) -> (Self, usize) {
        let mut layout = ScratchLayout::default();
        (Self::take(&mut layout, window), layout.bytes())
    }
}

/// One line of the output, and the input lines that it sees.
pub(super) struct Line<'a> {
    geometry: &'a Geometry,
    rows: &'a [Row],
}

impl<'a> Line<'a> {
    /// # Safety
    /// `input` is valid for its image. `list` was taken for this window, and `scratch` has it while the line lives.
    #[inline(always)]
    pub unsafe fn new(
        geometry: &'a Geometry,
        line: [usize; 3],
        input: Address,
        list: RowList,
        scratch: Address,
    ) -> Self {
        let window = &geometry.window;
        let rows = list.0.within(scratch).run(0, window.size[0] * window.size[1]);
        let mut count = 0;
        for tz in 0..window.size[0] {
            for ty in 0..window.size[1] {
                if let Some(offset) = geometry.input_line(line, tz, ty) {
                    let first_tap = (tz * window.size[1] + ty) * window.size[2];
                    // SAFETY: `count` is below the turns of these two loops, for which `RowList::take` made room.
                    unsafe {
                        rows.add(count)
                            .write(Row { pixels: input.at(offset * geometry.input.dtype.size() as isize), first_tap })
                    };
                    count += 1;
                }
            }
        }
        // SAFETY: `count` rows were just written.
        let rows = unsafe { std::slice::from_raw_parts(rows, count) };
        Self { geometry, rows }
    }

    /// # Safety
    /// No other task touches these columns, the output does not overlap the input, and `combine` covers every
    /// channel and tap.
    #[inline(always)]
    pub unsafe fn compute<C: Combine>(&self, combine: C, xs: Range<usize>) {
        let window = &self.geometry.window;
        let channels = self.geometry.input.channels;
        let unrolled =
            C::UNROLLED && window.dilation[2] == 1 && channels >= C::LANES && has_usual_pads(self.geometry, xs.end);
        // SAFETY: the caller's contract; the arms match the constants to the window and the columns.
        unsafe {
            // Seven divides the widths of most classifiers' feature maps.
            match (window.size[2], window.stride[2], xs.len()) {
                (3, 1, 7..) if unrolled && (HAS_SQUARES || xs.len().is_multiple_of(7)) => {
                    self.enter::<C, 7, 3, 1>(combine, xs)
                }
                (3, 1, 8..) if !HAS_SQUARES && unrolled => self.enter::<C, 8, 3, 1>(combine, xs),
                (3, 1, 3..) if !HAS_SQUARES && unrolled => self.enter::<C, 3, 3, 1>(combine, xs),
                (3, 2, 7..) if unrolled => self.enter::<C, 7, 3, 2>(combine, xs),
                (5, 1, 7..) if unrolled => self.enter::<C, 7, 5, 1>(combine, xs),
                (5, 2, 7..) if unrolled => self.enter::<C, 7, 5, 2>(combine, xs),
                (7, 1, 7..) if unrolled => self.enter::<C, 7, 7, 1>(combine, xs),
                (_, _, 7..) if C::LANES > FEW_LANES || channels >= C::LANES => self.enter::<C, 7, 0, 0>(combine, xs),
                (_, _, 3..) => self.enter::<C, 3, 0, 0>(combine, xs),
                _ => self.enter::<C, 1, 0, 0>(combine, xs),
            }
        }
    }

    /// Calls `tiles` in a function of its own.
    ///
    /// # Safety
    /// As for `tiles`.
    #[inline(always)]
    unsafe fn enter<C: Combine, const PIXELS: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        combine: C,
        xs: Range<usize>,
    ) {
        combine.enter(
            #[inline(always)]
            // SAFETY: the caller's contract.
            move || unsafe { self.tiles::<C, PIXELS, TAPS, STRIDE>(combine, xs) },
        )
    }

    /// Covers `xs` and the channels with tiles. The last tile on each axis overlaps the one before it.
    ///
    /// # Safety
    /// As for `compute`, with at least `PIXELS` columns. `TAPS` is zero, or it and `STRIDE` are the window's,
    /// and no window passes an end of the line by more than `TAPS / 2`.
    /// The channels fill a vector, unless `TAPS` is zero and the tile is short or the lanes are many.
    #[inline(always)]
    unsafe fn tiles<C: Combine, const PIXELS: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        combine: C,
        xs: Range<usize>,
    ) {
        let Geometry { window, input, .. } = self.geometry;
        for x in xs.clone().step_by(PIXELS).map(|x| x.min(xs.end - PIXELS)) {
            let inside = window.position(2, x, 0) >= 0
                && window.position(2, x + PIXELS - 1, window.size[2] - 1) < input.width() as isize;
            // SAFETY: `inside` tells when no tap needs checking.
            unsafe {
                let is_narrow =
                    const { TAPS == 0 && (PIXELS <= 3 || C::LANES > FEW_LANES) } && input.channels < C::LANES;
                if const { PIXELS > 3 && C::LANES > FEW_LANES } && is_narrow && inside {
                    self.tile::<C, PIXELS, 0, 0, false>(combine, x, input.channels);
                } else if is_narrow {
                    self.tile::<C, PIXELS, 0, 0, true>(combine, x, input.channels);
                } else if inside {
                    self.tile::<C, PIXELS, TAPS, STRIDE, false>(combine, x, C::LANES);
                } else {
                    self.tile::<C, PIXELS, TAPS, STRIDE, true>(combine, x, C::LANES);
                }
            }
        }
    }

    /// # Safety
    /// As for `tiles`; there are at least `lanes` channels, and without `EDGE` every tap lies inside the line.
    #[inline(always)]
    unsafe fn tile<C: Combine, const PIXELS: usize, const TAPS: usize, const STRIDE: usize, const EDGE: bool>(
        &self,
        combine: C,
        x: usize,
        lanes: usize,
    ) {
        let Geometry { window, input, .. } = *self.geometry;
        let first = window.position(2, x, 0);
        let step = input.pixel_stride();
        let span = if TAPS == 0 { 0 } else { (PIXELS - 1) * STRIDE + TAPS };
        let is_present = |column: usize| {
            !EDGE
                || (column >= TAPS / 2 && column + TAPS / 2 < span)
                || ((first + column as isize) as usize) < input.width()
        };
        for channel in (0..input.channels).step_by(C::LANES).map(|channel| channel.min(input.channels - lanes)) {
            debug_assert!(channel + lanes <= input.channels && x + PIXELS <= self.geometry.output.width());
            // SAFETY: the last vector was just moved back into the channels. With `EDGE`, a pixel is read only if it
            // tests inside the line, or is too far from the tile's ends not to be; without, `tiles` found them all inside.
            unsafe {
                let mut totals = [combine.start(channel, lanes); PIXELS];
                for row in self.rows {
                    let mut source = row.pixels.cast::<C::Element>().wrapping_offset(first * step + channel as isize);
                    if TAPS == 0 {
                        for tap in 0..window.size[2] {
                            let weight = combine.weight(row.first_tap + tap, channel, lanes);
                            for pixel in 0..PIXELS {
                                let distance = (pixel * window.stride[2] + tap * window.dilation[2]) as isize;
                                if !EDGE || ((first + distance) as usize) < input.width() {
                                    let value = combine.load(source.wrapping_offset(distance * step), lanes);
                                    totals[pixel] = combine.add(totals[pixel], value, weight);
                                }
                            }
                        }
                        continue;
                    }
                    let mut weights = [combine.weight(row.first_tap, channel, lanes); TAPS];
                    for tap in 1..TAPS {
                        weights[tap] = combine.weight(row.first_tap + tap, channel, lanes);
                    }
                    macro_rules! columns {
                        ($($column:literal)+) => {$(
                            if $column < span && is_present($column) {
                                let value = combine.load(source, lanes);
                                for pixel in 0..PIXELS {
                                    if let Some(&weight) = weights.get(usize::wrapping_sub($column, pixel * STRIDE)) {
                                        totals[pixel] = combine.add(totals[pixel], value, weight);
                                    }
                                }
                            }
                            source = source.wrapping_offset(step);
                        )+};
                    }
                    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                    let _past_the_tile = source;
                }
                combine.store(totals, x, channel, lanes);
            }
        }
    }
}

/// Whether no window of the columns before `end` passes an end of the line by more than half of its width.
#[inline(always)]
pub(super) fn has_usual_pads(Geometry { window, input, .. }: &Geometry, end: usize) -> bool {
    let overhang = window.position(2, end, window.size[2]) - (window.stride[2] + input.width()) as isize;
    window.pad[2].max(overhang) <= (window.size[2] / 2) as isize
}

/// Spreads the output's pixels over the workers: whole lines where there are enough, else parts of lines.
pub(super) fn spread_pixels(geometry: &Geometry, workers: &dyn Workers, work: &(dyn Fn(Range<usize>, Address) + Sync)) {
    let output = &geometry.output;
    let unit = if output.lines() >= workers.threads() { output.width().max(1) } else { 1 };
    let cost = (unit * output.channels).saturating_mul(geometry.window.taps().div_ceil(4));
    spread(workers, output.lines() * output.width() / unit, cost, &|units, scratch| {
        work(units.start * unit..units.end * unit, scratch);
    });
}
