//! Gives offsets to blocks so that those alive together lie apart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub first: usize,
    pub last: usize,
    pub bytes: u64,
}

/// The search takes time for each pair of blocks that are alive together. Up to the first number of pairs it always
/// runs; up to the second, if one sweep leaves gaps.
const FEW_PAIRS: usize = 100_000;
const MOST_PAIRS: usize = 1_000_000;

type Packing = (Vec<u64>, u64);

/// The offsets, and the bytes that they span.
pub(super) fn pack(blocks: &[Block]) -> Packing {
    let steps = blocks.iter().map(|block| block.last + 1).max().unwrap_or(0);
    let mut changes = vec![0i128; steps + 1];
    for block in blocks {
        changes[block.first] += i128::from(block.bytes);
        changes[block.last + 1] -= i128::from(block.bytes);
    }
    let alive: Vec<_> =
        changes.iter().scan(0, |sum, change| Some(*sum + change).inspect(|&next| *sum = next)).collect();
    let floor = alive.iter().copied().max().unwrap_or(0) as u64;

    let swept = sweep(blocks);
    let Some(neighbours) = contemporaries(blocks, if swept.1 <= floor { FEW_PAIRS } else { MOST_PAIRS }) else {
        return swept;
    };
    type Priority<'a> = &'a dyn Fn(&Block) -> (u64, u64);
    let orders: [Priority; 4] = [
        &|block| (block.bytes, 0),
        &|block| (alive[block.first].max(alive[block.last]) as u64, block.bytes),
        &|block| (block.bytes.saturating_mul((block.last - block.first + 1) as u64), 0),
        &|block| (!(block.first as u64), block.bytes),
    ];
    let mut best = (Vec::new(), u64::MAX);
    for key in orders {
        let mut order: Vec<_> = (0..blocks.len()).collect();
        order.sort_by_key(|&index| Reverse(key(&blocks[index])));
        best = std::cmp::min_by_key(best, pack_in_order(blocks, &order, &neighbours), |packing| packing.1);
        if best.1 <= floor {
            break;
        }
    }
    std::cmp::min_by_key(best, swept, |packing| packing.1)
}

fn by_birth(blocks: &[Block]) -> Vec<usize> {
    let mut order: Vec<_> = (0..blocks.len()).collect();
    order.sort_by_key(|&index| (blocks[index].first, Reverse(blocks[index].last)));
    order
}

/// For each block, those that are alive with it. None if that makes over `most_pairs`.
fn contemporaries(blocks: &[Block], most_pairs: usize) -> Option<Vec<Vec<u32>>> {
    let mut neighbours = vec![Vec::new(); blocks.len()];
    let mut alive = Vec::<usize>::new();
    let mut pairs = 0;
    for index in by_birth(blocks) {
        alive.retain(|&other| blocks[other].last >= blocks[index].first);
        pairs += alive.len();
        if pairs > most_pairs {
            return None;
        }
        for &other in &alive {
            neighbours[other].push(index as u32);
            neighbours[index].push(other as u32);
        }
        alive.push(index);
    }
    Some(neighbours)
}

/// The free ranges below the top, none of them adjacent.
#[derive(Default)]
struct Gaps {
    /// From each start to its length.
    by_start: BTreeMap<u64, u64>,
    /// Lengths and starts.
    by_length: BTreeSet<(u64, u64)>,
    top: u64,
}

impl Gaps {
    fn remove(&mut self, start: u64) -> Option<u64> {
        self.by_start.remove(&start).inspect(|&length| _ = self.by_length.remove(&(length, start)))
    }

    fn take(&mut self, bytes: u64) -> u64 {
        let Some(&(length, start)) = self.by_length.range((bytes, 0)..).next() else {
            self.top += bytes;
            return self.top - bytes;
        };
        self.remove(start);
        self.give(start + bytes, length - bytes);
        start
    }

    fn give(&mut self, mut start: u64, mut bytes: u64) {
        if bytes == 0 {
            return;
        }
        bytes += self.remove(start + bytes).unwrap_or(0);
        if let Some((&before, &length)) = self.by_start.range(..start).next_back()
            && before + length == start
        {
            self.remove(before);
            start = before;
            bytes += length;
        }
        if start + bytes == self.top {
            self.top = start;
        } else {
            self.by_start.insert(start, bytes);
            self.by_length.insert((bytes, start));
        }
    }
}

/// Goes through time once, as an allocator would, giving each block the tightest gap there is at its birth.
fn sweep(blocks: &[Block]) -> Packing {
    let mut offsets = vec![0; blocks.len()];
    let mut total = 0;
    let mut gaps = Gaps::default();
    // Last steps, and blocks.
    let mut alive = BTreeSet::<(usize, usize)>::new();
    for index in by_birth(blocks) {
        while let Some(&(_, dead)) = alive.first().filter(|&&(last, _)| last < blocks[index].first) {
            alive.pop_first();
            gaps.give(offsets[dead], blocks[dead].bytes);
        }
        offsets[index] = gaps.take(blocks[index].bytes);
        total = total.max(gaps.top);
        alive.insert((blocks[index].last, index));
    }
    (offsets, total)
}

fn pack_in_order(blocks: &[Block], order: &[usize], neighbours: &[Vec<u32>]) -> Packing {
    let mut offsets = vec![0; blocks.len()];
    let mut total = 0;
    let mut is_placed = vec![false; blocks.len()];
    for &index in order {
        let block = blocks[index];
        let placed = neighbours[index].iter().map(|&other| other as usize).filter(|&other| is_placed[other]);
        let mut taken: Vec<_> = placed.map(|other| (offsets[other], offsets[other] + blocks[other].bytes)).collect();
        taken.sort_unstable();

        let mut top = 0;
        let mut tightest = None;
        for (start, end) in taken {
            if start >= top + block.bytes && tightest.is_none_or(|(gap, _)| start - top < gap) {
                tightest = Some((start - top, top));
            }
            top = end.max(top);
        }
        offsets[index] = tightest.map_or(top, |(_, offset)| offset);
        total = total.max(offsets[index] + block.bytes);
        is_placed[index] = true;
    }
    (offsets, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_that_are_alive_together_lie_apart() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let mut block = |_| {
                let first = random.usize(..40);
                Block { first, last: first + random.usize(..12), bytes: 64 * random.u64(..6) }
            };
            let blocks: Vec<_> = (0..50).map(&mut block).collect();
            for (offsets, total) in [sweep(&blocks), pack(&blocks)] {
                for (a, one) in blocks.iter().enumerate() {
                    assert!(offsets[a] + one.bytes <= total);
                    for (b, other) in blocks[..a].iter().enumerate() {
                        let meet = one.first <= other.last && other.first <= one.last;
                        let end = (offsets[a] + one.bytes).min(offsets[b] + other.bytes);
                        assert!(!meet || end <= offsets[a].max(offsets[b]));
                    }
                }
            }
        }
    }

    #[test]
    fn many_skip_connections_reach_the_floor_without_a_search() {
        let blocks: Vec<_> = (0..20_000).map(|first| Block { first, last: 40_000 - first, bytes: 64 }).collect();
        assert!(contemporaries(&blocks, MOST_PAIRS).is_none());
        assert_eq!(pack(&blocks).1, 64 * 20_000);
    }
}
