//! A loop nest over several strided operands at once.

use std::ops::Range;

use edge_vocabulary::{MAX_RANK, sort_axes};

/// One loop: its length and each operand's stride.
#[derive(Clone, Copy, Debug)]
pub struct Loop<const N: usize> {
    pub size: usize,
    pub strides: [isize; N],
}

impl<const N: usize> Loop<N> {
    const ONCE: Self = Self { size: 1, strides: [0; N] };

    /// The offsets `steps` iterations after `offsets`.
    #[inline(always)]
    pub fn advance(&self, mut offsets: [isize; N], steps: usize) -> [isize; N] {
        for operand in 0..N {
            offsets[operand] += self.strides[operand] * steps as isize;
        }
        offsets
    }
}

/// Loops from the outermost to the innermost.
#[derive(Clone, Debug)]
pub struct Nest<const N: usize>(heapless::Vec<Loop<N>, MAX_RANK>);

impl<const N: usize> Nest<N> {
    /// Visits elements in the memory order of the first operand.
    pub fn new(dims: &[usize], strides: [&[isize]; N]) -> Self {
        let mut loops = Self::unmerged(dims, strides);
        sort_axes(&mut loops.0, |each| std::cmp::Reverse(each.strides[0].unsigned_abs()));
        loops.merged()
    }

    /// Visits elements in row-major order.
    pub fn in_order(dims: &[usize], strides: [&[isize]; N]) -> Self {
        Self::unmerged(dims, strides).merged()
    }

    fn unmerged(dims: &[usize], strides: [&[isize]; N]) -> Self {
        let each = |axis: usize| Loop { size: dims[axis], strides: strides.map(|operand| operand[axis]) };
        Self((0..dims.len()).filter(|&axis| dims[axis] != 1).map(each).collect())
    }

    fn merged(mut self) -> Self {
        for index in (1..self.0.len()).rev() {
            let outer = self.0[index - 1];
            let inner = self.0[index];
            if outer.strides == inner.advance([0; N], inner.size) {
                self.0[index - 1] = Loop { size: outer.size * inner.size, ..inner };
                self.0.remove(index);
            }
        }
        self
    }

    /// Takes the innermost loop out.
    pub fn pop(&mut self) -> Loop<N> {
        self.0.pop().unwrap_or(Loop::ONCE)
    }

    /// Takes out the innermost loop that `wanted` accepts.
    pub fn take(&mut self, wanted: impl Fn(&Loop<N>) -> bool) -> Option<Loop<N>> {
        self.0.iter().rposition(wanted).map(|index| self.0.remove(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Loop<N>> {
        self.0.iter()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|each| each.size).product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The operands' offsets at iteration `index`, which is one of the nest's.
    #[inline(always)]
    pub fn offsets(&self, index: usize) -> [isize; N] {
        match self.0.as_slice() {
            [] => [0; N],
            [only] => only.advance([0; N], index),
            _ => self.divided_offsets(index),
        }
    }

    /// Its divisions cost more than the call, and much code.
    #[inline(never)]
    fn divided_offsets(&self, mut index: usize) -> [isize; N] {
        let mut offsets = [0; N];
        for each in self.0.iter().rev() {
            offsets = each.advance(offsets, index % each.size);
            index /= each.size;
        }
        offsets
    }

    /// The operands' offsets at each iteration in `range`.
    #[inline(always)]
    pub fn walk(&self, range: Range<usize>) -> Walk<'_, N> {
        Walk { nest: self, inner: self.0.last().copied().unwrap_or(Loop::ONCE), range, left: 0, offsets: [0; N] }
    }

    #[inline(always)]
    pub fn walk_all(&self) -> Walk<'_, N> {
        self.walk(0..self.len())
    }
}

pub struct Walk<'a, const N: usize> {
    nest: &'a Nest<N>,
    inner: Loop<N>,
    range: Range<usize>,
    /// Iterations until the innermost loop wraps.
    left: usize,
    offsets: [isize; N],
}

impl<const N: usize> Iterator for Walk<'_, N> {
    type Item = [isize; N];

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let index = self.range.next()?;
        if self.left == 0 {
            self.offsets = self.nest.offsets(index);
            self.left = self.inner.size - index % self.inner.size;
        } else {
            self.offsets = self.inner.advance(self.offsets, 1);
        }
        self.left -= 1;
        Some(self.offsets)
    }
}

/// Piece `index` of `0..size` cut into pieces of `step`.
#[inline(always)]
pub fn piece(index: usize, step: usize, size: usize) -> Range<usize> {
    index * step..size.min((index + 1) * step)
}
