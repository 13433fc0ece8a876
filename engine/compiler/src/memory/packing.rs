//! Gives offsets to blocks so that those alive together lie apart.

use std::cmp::Reverse;

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub first: usize,
    pub last: usize,
    pub bytes: u64,
}

/// Steps in one bucket of the index that finds a block's contemporaries.
const BUCKET: usize = 32;

/// The offsets, and the bytes that they span.
pub(super) fn pack(blocks: &[Block]) -> (Vec<u64>, u64) {
    let steps = blocks.iter().map(|block| block.last + 1).max().unwrap_or(0);
    let mut changes = vec![0i128; steps + 1];
    for block in blocks {
        changes[block.first] += i128::from(block.bytes);
        changes[block.last + 1] -= i128::from(block.bytes);
    }
    let alive: Vec<_> =
        changes.iter().scan(0, |sum, change| Some(*sum + change).inspect(|&next| *sum = next)).collect();
    let floor = alive.iter().copied().max().unwrap_or(0) as u64;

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
        best = std::cmp::min_by_key(best, pack_in_order(blocks, &order, steps), |packing| packing.1);
        if best.1 <= floor {
            break;
        }
    }
    best
}

fn pack_in_order(blocks: &[Block], order: &[usize], steps: usize) -> (Vec<u64>, u64) {
    let (mut offsets, mut total) = (vec![0; blocks.len()], 0);
    let mut placed = vec![Vec::<usize>::new(); steps.div_ceil(BUCKET)];
    for &index in order {
        let block = blocks[index];
        let buckets = &mut placed[block.first / BUCKET..=block.last / BUCKET];
        let meets = |&&other: &&usize| blocks[other].first <= block.last && block.first <= blocks[other].last;
        let mut taken: Vec<_> = buckets
            .iter()
            .flatten()
            .filter(meets)
            .map(|&other| (offsets[other], offsets[other] + blocks[other].bytes))
            .collect();
        taken.sort_unstable();

        let (mut top, mut tightest) = (0, None);
        for (start, end) in taken {
            if start >= top + block.bytes && tightest.is_none_or(|(gap, _)| start - top < gap) {
                tightest = Some((start - top, top));
            }
            top = end.max(top);
        }
        offsets[index] = tightest.map_or(top, |(_, offset)| offset);
        total = total.max(offsets[index] + block.bytes);
        buckets.iter_mut().for_each(|bucket| bucket.push(index));
    }
    (offsets, total)
}
