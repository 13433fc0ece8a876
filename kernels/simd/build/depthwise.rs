//! A tile of a 3x3 depthwise layer: one or two lines of a few pixels, for each vector of channels in turn.
//!
//! It sweeps the input's columns from the left. Each is loaded once, and completes one pixel, goes on with the next, and
//! begins a third. So a sum takes its taps column by column, whatever the tile's shape.
//!
//! ```text
//! x0  the `Tile`       x2 to x6   addresses in the input's lines    x12, x13  in the output's    x15  of the weights
//! x1  first channel    x7 to x11  their steps                       x14       their step         x16  their step
//! x17 spare            vectors are handed out as they are needed, the longest free first
//! ```

use std::collections::VecDeque;

use crate::order::reorder;
use crate::schedule::Core;

const SIDE: usize = 3;
const SOURCES: usize = 2;
const SOURCE_STEPS: usize = 7;
const TARGETS: usize = 12;

/// The offsets of `Tile`'s fields, which come after its lines.
pub const FIELDS: [(&str, usize); 8] = [
    ("targets", 160),
    ("target_step", 176),
    ("weights", 184),
    ("weight_step", 192),
    ("bias", 200),
    ("scales", 208),
    ("last_channel", 216),
    ("constants", 224),
];
/// `Line` has the addresses of the first column, of the second and of the last, and then the step.
const LINE_BYTES: usize = 32;

fn field(name: &str) -> usize {
    FIELDS.iter().find(|(own, _)| *own == name).expect("a field of `Tile`").1
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Numbers {
    Floats,
    Halves,
    /// Bytes that lose their zero point and become shorts.
    Shorts,
    /// Bytes, with one `sdot` for the three taps of a column.
    Dots,
}

impl Numbers {
    pub const ALL: [Self; 4] = [Self::Floats, Self::Halves, Self::Shorts, Self::Dots];

    pub fn directive(self) -> &'static str {
        match self {
            Self::Halves => ".arch_extension fp16\n",
            Self::Dots => ".arch_extension dotprod\n",
            _ => "",
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::Floats | Self::Halves)
    }

    fn channels(self) -> usize {
        if self == Self::Floats { 4 } else { 8 }
    }

    /// The arrangement of a pixel's channels.
    fn lanes(self) -> &'static str {
        match self {
            Self::Floats => "4s",
            Self::Halves => "8h",
            _ => "8b",
        }
    }

    /// From a channel to its bytes, in an image.
    fn image_shift(self) -> usize {
        match self {
            Self::Floats => 2,
            Self::Halves => 1,
            _ => 0,
        }
    }

    /// The in-order core that is most likely to run these.
    fn core(self) -> Core {
        if matches!(self, Self::Floats | Self::Shorts) { Core::LoadsBetween } else { Core::LoadsBeside }
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub numbers: Numbers,
    pub stride: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    fn input_lines(self) -> usize {
        (self.height - 1) * self.stride + SIDE
    }

    fn input_columns(self) -> usize {
        (self.width - 1) * self.stride + SIDE
    }
}

// The registers of `Constants`, in its order. Floats have only the first two.
const LOW: usize = 0;
const HIGH: usize = 1;
const OUTPUT_ZERO: usize = 2;
const INPUT_ZERO: usize = 3;
/// With `sdot`: what makes a byte signed.
const SIGN: usize = 4;

struct Sweep {
    shape: Shape,
    lines: Vec<String>,
    free: VecDeque<usize>,
    /// By tap, or with `sdot` by column of taps and half of the channels.
    weights: Vec<usize>,
    /// One register of floats, or two of integers. So are a pixel's sums in each line.
    bias: Vec<usize>,
    scales: Vec<usize>,
}

macro_rules! emit {
    ($sweep:expr, $($text:tt)+) => {
        $sweep.lines.push(format!($($text)+))
    };
}

impl Sweep {
    fn take(&mut self) -> usize {
        self.free.pop_front().expect("a tile has enough registers")
    }

    /// Sets an integer register to one of the tile's addresses, at the present channel.
    fn point(&mut self, register: usize, offset: usize, shift: usize) {
        emit!(self, "ldr x{register}, [x0, #{offset}]");
        emit!(self, "add x{register}, x{register}, x1, lsl #{shift}");
    }

    /// Eight channels of 32 bits.
    fn load_words(&mut self, address: usize) -> Vec<usize> {
        let low = self.take();
        let high = self.take();
        emit!(self, "ldp q{low}, q{high}, [x{address}]");
        vec![low, high]
    }

    fn load_float_weights(&mut self) {
        let numbers = self.shape.numbers;
        self.point(15, field("weights"), numbers.image_shift());
        self.point(17, field("bias"), numbers.image_shift());
        let bias = self.take();
        emit!(self, "ldr q{bias}, [x17]");
        self.bias.push(bias);
        for _ in 0..SIDE * SIDE {
            let weight = self.take();
            emit!(self, "ld1 {{v{weight}.{}}}, [x15], x16", numbers.lanes());
            self.weights.push(weight);
        }
    }

    /// The weights are words, of which this keeps the low halves or the low bytes.
    fn load_integer_weights(&mut self) {
        self.point(15, field("weights"), 2);
        self.point(17, field("bias"), 2);
        self.bias = self.load_words(17);
        for tap in 0..SIDE * SIDE {
            let words = self.load_words(15);
            emit!(self, "add x15, x15, x16");
            if self.shape.numbers == Numbers::Shorts {
                emit!(self, "uzp1 v{0}.8h, v{0}.8h, v{1}.8h", words[0], words[1]);
                self.weights.push(words[0]);
                self.free.push_back(words[1]);
            } else if tap < SIDE {
                self.weights.extend(words);
            } else {
                for (half, word) in words.into_iter().enumerate() {
                    emit!(self, "sli v{}.4s, v{word}.4s, #{}", self.weights[2 * (tap % SIDE) + half], 8 * (tap / SIDE));
                    self.free.push_back(word);
                }
            }
        }
        self.point(17, field("scales"), 2);
        self.scales = self.load_words(17);
    }

    /// Clears each lane's fourth weight, and takes off the bias what a window of zero points would add.
    fn complete_dots(&mut self) {
        let zero = self.take();
        emit!(self, "eor v{zero}.16b, v{INPUT_ZERO}.16b, v{SIGN}.16b");
        for half in 0..2 {
            let sum = self.take();
            emit!(self, "movi v{sum}.4s, #0");
            for weight in self.weights.iter().skip(half).step_by(2) {
                emit!(self, "bic v{weight}.4s, #255, lsl #24");
                emit!(self, "sdot v{sum}.4s, v{weight}.16b, v{zero}.16b");
            }
            emit!(self, "sub v{0}.4s, v{0}.4s, v{sum}.4s", self.bias[half]);
            self.free.push_back(sum);
        }
        self.free.push_back(zero);
    }

    /// One register for each line of the input.
    fn load_column(&mut self, column: usize) -> Vec<usize> {
        let numbers = self.shape.numbers;
        // The ends may lie in the padding, so they have addresses of their own.
        let own_address = [0, 1, self.shape.input_columns() - 1].iter().position(|&own| own == column);
        let mut values = Vec::new();
        for line in 0..self.shape.input_lines() {
            if let Some(which) = own_address {
                self.point(SOURCES + line, LINE_BYTES * line + 8 * which, numbers.image_shift());
            }
            let value = self.take();
            emit!(self, "ld1 {{v{value}.{}}}, [x{}], x{}", numbers.lanes(), SOURCES + line, SOURCE_STEPS + line);
            if numbers == Numbers::Shorts {
                emit!(self, "usubl v{value}.8h, v{value}.8b, v{INPUT_ZERO}.8b");
            }
            values.push(value);
        }
        values
    }

    /// Gives each channel a word that begins with its three signed values, by line of the output and half of the channels.
    fn interleave(&mut self, values: &[usize]) -> Vec<usize> {
        let mut pairs = Vec::new();
        for two in values.chunks(2) {
            emit!(self, "zip1 v{0}.16b, v{0}.16b, v{1}.16b", two[0], two[two.len() - 1]);
            emit!(self, "eor v{0}.16b, v{0}.16b, v{SIGN}.16b", two[0]);
            pairs.push(two[0]);
            self.free.extend(&two[1..]);
        }
        let mut words = Vec::new();
        for top in (0..self.shape.height * self.shape.stride).step_by(self.shape.stride) {
            for half in 0..2 {
                let word = self.take();
                if top % 2 == 0 {
                    emit!(self, "zip{} v{word}.8h, v{}.8h, v{}.8h", half + 1, pairs[top / 2], pairs[top / 2 + 1]);
                } else {
                    emit!(self, "ushr v{word}.4s, v{}.4s, #8", words[half]);
                }
                words.push(word);
            }
        }
        self.free.extend(pairs);
        words
    }

    /// A pixel's sums, line by line.
    fn begin(&mut self) -> Vec<usize> {
        let mut sums = Vec::new();
        for bias in self.bias.repeat(self.shape.height) {
            let sum = self.take();
            emit!(self, "mov v{sum}.16b, v{bias}.16b");
            sums.push(sum);
        }
        sums
    }

    /// Adds a column of taps to a pixel's sums.
    fn add(&mut self, sums: &[usize], values: &[usize], tap_column: usize) {
        let Shape { numbers, stride, .. } = self.shape;
        if numbers == Numbers::Dots {
            for (index, (sum, word)) in sums.iter().zip(values).enumerate() {
                emit!(self, "sdot v{sum}.4s, v{word}.16b, v{}.16b", self.weights[2 * tap_column + index % 2]);
            }
            return;
        }
        for tap_line in 0..SIDE {
            let weight = self.weights[SIDE * tap_line + tap_column];
            for (line, sums) in sums.chunks(self.bias.len()).enumerate() {
                let value = values[line * stride + tap_line];
                if numbers.is_float() {
                    emit!(
                        self,
                        "fmla v{}.{lanes}, v{value}.{lanes}, v{weight}.{lanes}",
                        sums[0],
                        lanes = numbers.lanes()
                    );
                } else {
                    emit!(self, "smlal v{}.4s, v{value}.4h, v{weight}.4h", sums[0]);
                    emit!(self, "smlal2 v{}.4s, v{value}.8h, v{weight}.8h", sums[1]);
                }
            }
        }
    }

    /// As `Arithmetic` clamps: NaN survives in float32 alone.
    fn store_floats(&mut self, sums: &[usize]) {
        let lanes = self.shape.numbers.lanes();
        let suffix = if self.shape.numbers == Numbers::Halves { "nm" } else { "" };
        for (line, sum) in sums.iter().enumerate() {
            emit!(self, "fmax{suffix} v{sum}.{lanes}, v{sum}.{lanes}, v{LOW}.{lanes}");
            emit!(self, "fmin{suffix} v{sum}.{lanes}, v{sum}.{lanes}, v{HIGH}.{lanes}");
            emit!(self, "st1 {{v{sum}.{lanes}}}, [x{}], x14", TARGETS + line);
        }
        self.free.extend(sums);
    }

    /// As `Narrow::store_bytes`. Both lines end in the first sum's register.
    fn store_bytes(&mut self, sums: &[usize]) {
        for (sum, scale) in sums.iter().zip(self.scales.iter().cycle()) {
            emit!(self, "scvtf v{sum}.4s, v{sum}.4s");
            emit!(self, "fmul v{sum}.4s, v{sum}.4s, v{scale}.4s");
            emit!(self, "fcvtns v{sum}.4s, v{sum}.4s");
        }
        let bytes = sums[0];
        for line in sums.chunks(2) {
            let shorts = line[0];
            emit!(self, "sqxtn v{shorts}.4h, v{shorts}.4s");
            emit!(self, "sqxtn2 v{shorts}.8h, v{}.4s", line[1]);
            emit!(self, "sqadd v{shorts}.8h, v{shorts}.8h, v{OUTPUT_ZERO}.8h");
            self.free.push_back(line[1]);
            if shorts == bytes {
                emit!(self, "sqxtun v{bytes}.8b, v{shorts}.8h");
            } else {
                emit!(self, "sqxtun2 v{bytes}.16b, v{shorts}.8h");
                self.free.push_back(shorts);
            }
        }
        emit!(self, "umax v{bytes}.16b, v{bytes}.16b, v{LOW}.16b");
        emit!(self, "umin v{bytes}.16b, v{bytes}.16b, v{HIGH}.16b");
        for line in 0..self.shape.height {
            emit!(self, "st1 {{v{bytes}.d}}[{line}], [x{}], x14", TARGETS + line);
        }
        self.free.push_back(bytes);
    }

    /// The whole tile, for one vector of channels.
    fn sweep(&mut self) {
        let Shape { numbers, stride, height, width } = self.shape;
        if numbers.is_float() {
            self.load_float_weights();
        } else {
            self.load_integer_weights();
        }
        if numbers == Numbers::Dots {
            self.complete_dots();
        }
        for line in 0..height {
            self.point(TARGETS + line, field("targets") + 8 * line, numbers.image_shift());
        }
        let mut sums = vec![Vec::new(); width];
        for column in 0..self.shape.input_columns() {
            let mut values = self.load_column(column);
            if numbers == Numbers::Dots {
                values = self.interleave(&values);
            }
            for pixel in 0..width {
                let Some(tap) = column.checked_sub(pixel * stride).filter(|&tap| tap < SIDE) else { continue };
                if tap == 0 {
                    sums[pixel] = self.begin();
                }
                self.add(&sums[pixel], &values, tap);
                if tap + 1 == SIDE && numbers.is_float() {
                    self.store_floats(&sums[pixel]);
                } else if tap + 1 == SIDE {
                    self.store_bytes(&sums[pixel]);
                }
            }
            self.free.extend(values);
        }
    }
}

pub fn assemble(shape: Shape) -> Vec<String> {
    let numbers = shape.numbers;
    let mut lines = vec![format!("ldp q{LOW}, q{HIGH}, [x0, #{}]", field("constants"))];
    let mut first_free = HIGH + 1;
    if !numbers.is_float() {
        lines.push(format!("ldp q{OUTPUT_ZERO}, q{INPUT_ZERO}, [x0, #{}]", field("constants") + 32));
        first_free = INPUT_ZERO + 1;
    }
    if numbers == Numbers::Dots {
        lines.push(format!("movi v{SIGN}.16b, #128"));
        first_free = SIGN + 1;
    }
    for line in 0..shape.input_lines() {
        lines.push(format!("ldr x{}, [x0, #{}]", SOURCE_STEPS + line, LINE_BYTES * line + 24));
    }
    lines.push(format!("ldr x14, [x0, #{}]", field("target_step")));
    lines.push(format!("ldr x16, [x0, #{}]", field("weight_step")));
    lines.extend(["mov x1, #0".into(), "2:".into()]);

    let free = (first_free..32).collect();
    let mut sweep = Sweep { shape, lines: Vec::new(), free, weights: Vec::new(), bias: Vec::new(), scales: Vec::new() };
    sweep.sweep();
    emit!(sweep, "ldr x17, [x0, #{}]", field("last_channel"));
    emit!(sweep, "sub x15, x17, x1");
    emit!(sweep, "add x1, x1, #{}", numbers.channels());
    lines.extend(reorder(sweep.lines, numbers.core()));
    // The last vector overlaps the one before it.
    lines.extend(["cmp x1, x17", "csel x1, x1, x17, lo", "cbnz x15, 2b", "ret"].map(String::from));
    lines
}
