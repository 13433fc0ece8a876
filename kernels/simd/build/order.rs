//! Orders straight-line code so that an in-order core seldom waits. Other cores find their own order.

use crate::schedule::Core;

/// How far past the oldest waiting instruction to look for one that can issue.
const LOOKAHEAD: usize = 48;
/// Registers are numbered in one series: the vectors, and then the integers.
const FIRST_INTEGER: usize = 32;
/// So many cycles after a fused multiply, a core with [`Core::LoadsBetween`] can load no vector.
const ACCUMULATOR_STAGE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Integer,
    IntegerLoad,
    /// Of so many 64-bit words.
    Load(usize),
    Store,
    /// Moves and permutations.
    Simple,
    Arithmetic,
    FusedMultiply,
    /// Its sum is ready for another such instruction in the next cycle.
    IntegerAccumulate,
}

struct Instruction {
    text: String,
    unit: Unit,
    reads: Vec<usize>,
    results: Vec<usize>,
    /// The address that it moves on.
    updated: Option<usize>,
}

fn register(word: &str) -> Option<usize> {
    let (file, number) = word.split_at_checked(1)?;
    let number: usize = number.parse().ok()?;
    match file {
        "v" | "q" | "d" => Some(number),
        "x" => Some(FIRST_INTEGER + number),
        _ => None,
    }
}

impl Instruction {
    fn parse(text: String) -> Self {
        let mut words = text.split(|letter: char| !letter.is_alphanumeric());
        let name = words.next().unwrap_or_default();
        let mut reads: Vec<_> = words.filter_map(register).collect();
        let is_vector = reads[0] < FIRST_INTEGER;
        let unit = match name {
            "ldr" if !is_vector => Unit::IntegerLoad,
            _ if !is_vector => Unit::Integer,
            "ldp" => Unit::Load(4),
            "ld1r" => Unit::Load(1),
            "ldr" if text.starts_with("ldr d") => Unit::Load(1),
            "ld1" | "ldr" => Unit::Load(if text.contains(".8b") { 1 } else { 2 }),
            "st1" => Unit::Store,
            "fmla" => Unit::FusedMultiply,
            "sdot" | "smmla" | "smlal" | "smlal2" => Unit::IntegerAccumulate,
            "mov" | "movi" | "zip1" | "zip2" | "uzp1" | "and" | "eor" | "bic" | "sub" | "umax" | "umin" => Unit::Simple,
            _ => Unit::Arithmetic,
        };
        let result_count = match name {
            "st1" => 0,
            "ldp" => 2,
            _ => 1,
        };
        let results = reads.drain(..result_count).collect();
        let updated = text.contains("], x").then(|| reads[reads.len() - 2]);
        Self { text, unit, reads, results, updated }
    }

    fn written(&self) -> u64 {
        mask(&self.results) | mask(self.updated.as_slice())
    }

    fn busy_cycles(&self) -> usize {
        if let Unit::Load(words) = self.unit { words } else { 1 }
    }
}

fn mask(registers: &[usize]) -> u64 {
    registers.iter().fold(0, |mask, register| mask | 1 << register)
}

/// A core that issues two instructions a cycle, in order.
struct Issue {
    core: Core,
    now: usize,
    next_free: usize,
    /// What issued in this cycle, if it has no partner yet.
    alone: Option<Unit>,
    /// For each register, the cycle from which it can be read, and that from which it can be added to.
    readable: [usize; 64],
    addable: [usize; 64],
    fused_cycles: Vec<usize>,
}

impl Issue {
    fn pairs(&self, units: [Unit; 2]) -> bool {
        let is_memory = |unit: &Unit| matches!(unit, Unit::IntegerLoad | Unit::Load(_) | Unit::Store);
        let has = |unit: Unit| units.contains(&unit);
        let hides_beside = self.core == Core::LoadsBeside && (has(Unit::Load(1)) || has(Unit::Store));
        !units.iter().all(is_memory) && (has(Unit::Integer) || has(Unit::IntegerLoad) || hides_beside)
    }

    fn start(&self, instruction: &Instruction) -> usize {
        let accumulates = matches!(instruction.unit, Unit::FusedMultiply | Unit::IntegerAccumulate);
        let results = if accumulates { &self.addable } else { &self.readable };
        let operands = instruction.reads.iter().map(|&register| self.readable[register]);
        let due = operands.chain(instruction.results.iter().map(|&register| results[register])).max().unwrap_or(0);
        let joins = due <= self.now && self.alone.is_some_and(|first| self.pairs([first, instruction.unit]));
        let mut start = if joins { self.now } else { due.max(self.next_free) };
        if let (Core::LoadsBetween, Unit::Load(words)) = (self.core, instruction.unit) {
            while self.fused_cycles.iter().any(|cycle| (start..start + words).contains(&(cycle + ACCUMULATOR_STAGE))) {
                start += 1;
            }
        }
        start
    }

    fn issue(&mut self, instruction: &Instruction) {
        let start = self.start(instruction);
        let latency = match instruction.unit {
            Unit::Integer | Unit::Store => 1,
            Unit::Simple => 2,
            Unit::IntegerLoad | Unit::Load(_) => 2 + instruction.busy_cycles(),
            Unit::FusedMultiply if self.core == Core::LoadsBetween => 8,
            _ => 4,
        };
        for &register in &instruction.results {
            self.readable[register] = start + latency;
            self.addable[register] = match instruction.unit {
                Unit::IntegerAccumulate => start + 1,
                Unit::FusedMultiply => start + ACCUMULATOR_STAGE,
                _ => start + latency,
            };
        }
        if let Some(address) = instruction.updated {
            self.readable[address] = start + 1;
        }
        if instruction.unit == Unit::FusedMultiply {
            self.fused_cycles.push(start);
        }
        self.alone = (start >= self.next_free).then_some(instruction.unit);
        self.next_free = self.next_free.max(start + instruction.busy_cycles());
        self.now = start;
    }
}

/// Takes in turn the instruction that can issue first. Only registers order them, so no store may reach what is loaded,
/// and none may use the flags.
pub fn reorder(lines: Vec<String>, core: Core) -> Vec<String> {
    let mut waiting: Vec<_> = lines.into_iter().map(Instruction::parse).collect();
    let mut issue = Issue {
        core,
        now: 0,
        next_free: 0,
        alone: None,
        readable: [0; 64],
        addable: [0; 64],
        fused_cycles: Vec::new(),
    };
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        // By the instructions before the one in hand.
        let mut read = 0;
        let mut written = 0;
        let mut best = 0;
        let mut best_rank = None;
        for (index, instruction) in waiting.iter().enumerate().take(LOOKAHEAD) {
            let is_free = mask(&instruction.reads) & written == 0 && instruction.written() & (read | written) == 0;
            // Loads have the fewest chances, so they take each one.
            let rank = is_free.then(|| (issue.start(instruction), !matches!(instruction.unit, Unit::Load(_))));
            if rank.is_some() && (best_rank.is_none() || rank < best_rank) {
                best = index;
                best_rank = rank;
            }
            read |= mask(&instruction.reads);
            written |= instruction.written();
        }
        let chosen = waiting.remove(best);
        issue.issue(&chosen);
        ordered.push(chosen.text);
    }
    ordered
}
