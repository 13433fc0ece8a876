//! Places a step's loads among its multiplies. No schedule changes the order of a sum.
//!
//! The in-order cores load 64 bits in a cycle, and a load of 128 pairs with no vector arithmetic. So a value arrives in
//! three instructions: `ldr d` for its low half, `ldr x` for its high half, and `ins`, which joins them one turn later.

use std::collections::VecDeque;

use crate::step::{ROW_BYTES, Source, Step};

/// As in `edge_vocabulary`, which says which cores are which.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Core {
    OutOfOrder,
    /// `ldr d` and `ins` pair only with each other, so they share a cycle between multiplies. No vector may load four
    /// cycles after a fused multiply, so such cycles come every fourth, and the first of them has only an `ins`.
    LoadsBetween,
    /// Each of the three pairs with a multiply.
    LoadsBeside,
}

/// The multiplies from one turn to load to the next.
const TURN: usize = 3;
/// So many of a step's weights are loaded by the step before it.
const EARLY_WEIGHTS: usize = 2;

pub fn assemble(step: &Step, core: Core) -> Vec<String> {
    let mut lines = Vec::new();
    // Words move their row's address on, so that must start at the beginning.
    if step.values.iter().any(|value| matches!(value.source, Source::Word(_))) {
        lines.extend((0..step.rows).map(|row| format!("add x{row}, x{row}, x6")));
    }
    lines.extend(if core == Core::OutOfOrder { plain_loop(step) } else { Pipeline::new(step, core).lines() });
    lines
}

fn whole_load(step: &Step, value: usize, parity: usize) -> String {
    let register = step.values[value].registers[parity];
    match step.values[value].source {
        Source::Weights(offset) => format!("ldr q{register}, [x5, #{offset}]"),
        Source::Row(row) => format!("ldr d{register}, [x{row}, x6]"),
        Source::Word(row) => format!("ld1r {{v{register}.4s}}, [x{row}], #4"),
        Source::TwoRows(_) => unreachable!("only in-order loops share registers"),
    }
}

fn plain_loop(step: &Step) -> Vec<String> {
    let mut lines = vec!["2:".into(), "prfm pldl2keep, [x7]".into(), format!("add x7, x7, #{}", step.prefetched_bytes)];
    let mut waiting: VecDeque<_> = (0..step.values.len()).collect();
    for position in 0..step.multiplies.len() {
        let is_due = |&value: &usize| {
            !matches!(step.values[value].source, Source::Weights(_)) || step.uses(value).start <= position
        };
        while let Some(value) = waiting.front().copied().filter(is_due) {
            waiting.pop_front();
            let own = &step.values[value];
            match (own.source, waiting.front().map(|&next| &step.values[next])) {
                (Source::Weights(offset), Some(next)) if matches!(next.source, Source::Weights(after) if after == offset + 16) =>
                {
                    lines.push(format!("ldp q{}, q{}, [x5, #{offset}]", own.registers[0], next.registers[0]));
                    waiting.pop_front();
                }
                _ => lines.push(whole_load(step, value, 0)),
            }
        }
        lines.push(step.text(position, 0));
    }
    lines.extend([
        format!("add x5, x5, #{}", step.weight_bytes),
        format!("adds x6, x6, #{ROW_BYTES}"),
        "b.ne 2b".into(),
        "ret".into(),
    ]);
    lines
}

#[derive(Clone, Copy)]
struct Load {
    value: usize,
    /// Whether it is for the next step.
    is_early: bool,
    /// The positions of the multiply before which its register is free, and of the one that needs it.
    free: usize,
    due: usize,
}

/// The instructions of one load.
struct Pieces {
    low: String,
    /// `ldr x`, and `ins`.
    high: Option<[String; 2]>,
}

struct Pipeline<'a> {
    step: &'a Step,
    core: Core,
    /// Each turn's position among the multiplies, and its load.
    turns: Vec<(usize, Option<Load>)>,
}

impl<'a> Pipeline<'a> {
    fn loads(step: &Step) -> Vec<Load> {
        let length = step.multiplies.len();
        let is_weights = |value: usize| matches!(step.values[value].source, Source::Weights(_));
        let load = |value: usize| {
            let is_early =
                !is_weights(value) || (0..value).filter(|&earlier| is_weights(earlier)).count() < EARLY_WEIGHTS;
            let before = if is_early { step.values.len() } else { value };
            // Rows' registers differ from step to step, so they are always free.
            let sharers = (0..before)
                .filter(|&other| is_weights(other) && step.values[other].registers == step.values[value].registers);
            let free = sharers.map(|other| step.uses(other).end).max().unwrap_or(0);
            Load { value, is_early, free, due: step.uses(value).start + if is_early { length } else { 0 } }
        };
        (0..step.values.len()).map(load).collect()
    }

    /// Each turn takes the load that is due first, of those whose register is free.
    fn new(step: &'a Step, core: Core) -> Self {
        let mut waiting = Self::loads(step);
        let keeps_rhythm = core == Core::LoadsBetween && step.is_fused;
        // Where a turn costs a cycle and needs no rhythm, there are no more of them than of loads.
        let gap =
            if core == Core::LoadsBetween && !step.is_fused { step.multiplies.len() / waiting.len() } else { TURN };
        let mut turns = Vec::new();
        for position in (0..step.multiplies.len()).step_by(gap) {
            let ready = waiting
                .iter()
                .enumerate()
                .filter(|(_, load)| load.free <= position && !(keeps_rhythm && position == 0));
            let chosen = ready.min_by_key(|(_, load)| load.due).map(|(index, _)| index);
            let is_needed = !waiting.is_empty();
            let load = chosen.map(|index| waiting.remove(index));
            if is_needed {
                turns.push((position, load));
            }
        }
        assert!(waiting.is_empty(), "a step has too few multiplies for its loads");
        Self { step, core, turns }
    }

    /// `ahead` is added to the offsets of weights.
    fn pieces(&self, turn: usize, load: Load, parity: usize, ahead: usize) -> Pieces {
        let value = &self.step.values[load.value];
        let register = value.registers[parity];
        // The last turn's `ins` is in the next step, whose first turn must not have overwritten its half.
        let spare = if turn + 1 == self.turns.len() { 10 } else { 8 + turn % 2 };
        let (low, high) = match value.source {
            Source::Weights(offset) => (format!("[x5, #{}]", ahead + offset), format!("[x5, #{}]", ahead + offset + 8)),
            Source::TwoRows(row) => (format!("[x{row}, x6]"), format!("[x{}, x6]", row + 1)),
            Source::Row(_) | Source::Word(_) => {
                return Pieces { low: whole_load(self.step, load.value, parity), high: None };
            }
        };
        let high = Some([format!("ldr x{spare}, {high}"), format!("ins v{register}.d[1], x{spare}")]);
        Pieces { low: format!("ldr d{register}, {low}"), high }
    }

    fn early_loads(&self) -> impl Iterator<Item = (usize, Load)> {
        self.turns.iter().enumerate().filter_map(|(turn, (_, load))| Some((turn, load.filter(|load| load.is_early)?)))
    }

    /// The `ins` that the step before leaves to a step, and the multiply that needs it.
    fn inherited(&self, parity: usize) -> Option<(String, usize)> {
        let (turn, load) = self.early_loads().last().filter(|(turn, _)| turn + 1 == self.turns.len())?;
        let [_, insert] = self.pieces(turn, load, parity, 0).high?;
        Some((insert, load.due - self.step.multiplies.len()))
    }

    /// What no step has loaded for the first.
    fn prologue(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut waiting = None;
        for (turn, load) in self.early_loads() {
            // Alternate halves, as consecutive turns do.
            let turn = if turn + 1 == self.turns.len() {
                turn
            } else {
                lines.iter().filter(|line: &&String| line.starts_with("ldr x")).count() % 2
            };
            let Pieces { low, high } = self.pieces(turn, load, 0, 0);
            let [half, insert] = high.map_or([None, None], |pieces| pieces.map(Some));
            lines.extend(half);
            lines.push(low);
            lines.extend(std::mem::replace(&mut waiting, insert));
        }
        lines.extend(waiting.filter(|_| self.inherited(0).is_none()));
        lines
    }

    /// What moves on to the next step. It must follow the loads, and pairs with any multiply.
    fn bookkeeping(&self, parity: usize) -> Vec<String> {
        let step = self.step;
        let mut lines = vec![
            format!("add x5, x5, #{}", step.weight_bytes),
            format!("adds x6, x6, #{ROW_BYTES}"),
            "prfm pldl2keep, [x7]".into(),
            format!("add x7, x7, #{}", step.prefetched_bytes),
        ];
        // These cores cannot run ahead of a miss, and follow only a few streams on their own.
        let rows = (parity..step.rows).step_by(2);
        if step.values.iter().any(|value| matches!(value.source, Source::Word(_))) {
            lines.extend(rows.map(|row| format!("prfm pldl1keep, [x{row}, #64]")));
        } else {
            lines.extend((parity == 0).then(|| "add x11, x6, #64".into()));
            lines.extend(rows.map(|row| format!("prfm pldl1keep, [x{row}, x11]")));
        }
        lines
    }

    fn body(&self, parity: usize, is_last: bool) -> Vec<String> {
        let length = self.step.multiplies.len();
        // What goes before each multiply, and what after it.
        let mut before = vec![Vec::new(); length];
        let mut after = vec![Vec::new(); length];
        let mut waiting = self.inherited(parity);
        let is_kept = |load: &Load| !(is_last && load.is_early);
        let loading_turns =
            self.turns.iter().rposition(|(_, load)| load.as_ref().is_some_and(is_kept)).map_or(0, |last| last + 1);
        for (turn, &(position, load)) in self.turns.iter().enumerate() {
            let load = load.filter(is_kept);
            let pieces = load.map(|load| match load.is_early {
                true => self.pieces(turn, load, 1 - parity, self.step.weight_bytes),
                false => self.pieces(turn, load, parity, 0),
            });
            let (low, high) = pieces.map_or((None, None), |Pieces { low, high }| (Some(low), high));
            let [half, insert] = high.map_or([None, None], |pieces| pieces.map(Some));
            let (joining, due) = std::mem::replace(&mut waiting, insert.zip(load.map(|load| load.due))).unzip();
            let joined_before = if self.core == Core::LoadsBetween { position } else { position + TURN };
            assert!(due.is_none_or(|due| joined_before <= due), "a value is joined too late");
            if self.core == Core::LoadsBetween {
                // A turn with nothing to do would break the rhythm, so it loads what nothing reads.
                let idles = self.step.is_fused && low.is_none() && joining.is_none() && turn < loading_turns;
                before[position].extend(low.or(idles.then(|| "ldr d7, [x5]".into())).into_iter().chain(joining));
                after[position].extend(half);
            } else {
                for (delay, piece) in [half, low, joining].into_iter().enumerate() {
                    after[(position + delay).min(length - 1)].extend(piece);
                }
            }
        }
        assert!(!is_last || waiting.is_none(), "the last step leaves a value unjoined");
        if !is_last {
            let last_turn = self.turns.last().map_or(0, |&(position, _)| position);
            let first = last_turn + if self.core == Core::LoadsBetween { 1 } else { TURN };
            for (index, line) in self.bookkeeping(parity).into_iter().enumerate() {
                after[(first + index).min(length - 1)].push(line);
            }
        }
        let around = before.into_iter().zip(after).enumerate();
        around
            .flat_map(|(position, (before, after))| [before, vec![self.step.text(position, parity)], after].concat())
            .collect()
    }

    /// The last step loads nothing for a next one, since that could lie past the operands.
    fn lines(&self) -> Vec<String> {
        let line = |text: &str| vec![text.to_owned()];
        [
            self.prologue(),
            line(&format!("adds x6, x6, #{ROW_BYTES}")),
            line("b.eq 3f"),
            line("2:"),
            self.body(0, false),
            line("b.eq 4f"),
            self.body(1, false),
            line("b.ne 2b"),
            line("3:"),
            self.body(0, true),
            line("ret"),
            line("4:"),
            self.body(1, true),
            line("ret"),
        ]
        .concat()
    }
}
