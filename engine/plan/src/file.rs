//! The `.edge` file: a header, the program, and the weights. `docs/format.md` describes it.

use std::io::{self, Write};
use std::ops::Range;

use crate::limits::MAX_PLAN_BYTES;
use crate::wire::{Raw, Value};
use crate::{Program, Result, ensure, error, features, version1};

/// Like PNG's, it shows when a transfer has changed line ends or cleared the high bit.
const MAGIC: [u8; 8] = *b"\x89EDGE\r\n\x1a";
/// It changes only where a [feature](features) cannot say what is new.
pub const VERSION: u32 = 2;
pub const HEADER_BYTES: usize = 48;
/// The largest page of any board.
const WEIGHTS_ALIGNMENT: usize = 64 << 10;

const VERSION_AT: usize = 8;
/// Covers everything after itself, to the end of the program.
const PLAN_CHECKSUM_AT: usize = 12;
const PLAN_LENGTH_AT: usize = 16;
const WEIGHTS_OFFSET_AT: usize = 24;
const WEIGHTS_LENGTH_AT: usize = 32;
const WEIGHTS_CHECKSUM_AT: usize = 40;

/// Whether `bytes` are meant to be an `.edge` file, however damaged.
pub fn is_edge(bytes: &[u8]) -> bool {
    bytes.get(1..5) == Some(&MAGIC[1..5])
}

pub fn encode(program: &Program) -> Vec<u8> {
    let mut bytes = Vec::new();
    program.encode(&mut bytes);
    bytes
}

/// The part of a program that every release can read.
#[derive(Default)]
struct Needs {
    features: Vec<String>,
}

message!(Needs { features = 7 });

pub fn write(program: &Program, weights: &[u8], mut file: impl Write) -> io::Result<()> {
    let plan = encode(program);
    if plan.len() > MAX_PLAN_BYTES {
        return Err(io::Error::other(format!("the plans are past the limit of {} MiB", MAX_PLAN_BYTES >> 20)));
    }
    let offset = (HEADER_BYTES + plan.len()).next_multiple_of(WEIGHTS_ALIGNMENT);

    let mut front = [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4]].concat();
    for field in [plan.len() as u64, offset as u64, weights.len() as u64, checksum(weights).into()] {
        front.extend(field.to_le_bytes());
    }
    front.extend(plan);
    seal(&mut front);
    front.resize(offset, 0);
    file.write_all(&front)?;
    file.write_all(weights)
}

pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

fn field(bytes: &[u8], at: usize, length: usize) -> usize {
    let value = bytes[at..at + length].iter().rev().fold(0u64, |value, &byte| value << 8 | u64::from(byte));
    value.try_into().unwrap_or(usize::MAX)
}

fn checked_part(bytes: &[u8]) -> Option<&[u8]> {
    let header = bytes.get(..HEADER_BYTES)?;
    bytes.get(PLAN_LENGTH_AT..HEADER_BYTES.checked_add(field(header, PLAN_LENGTH_AT, 8))?)
}

/// Sets the plan's checksum, if the file is long enough to have one.
pub fn seal(bytes: &mut [u8]) {
    if let Some(checksum) = checked_part(bytes).map(crc32fast::hash) {
        bytes[PLAN_CHECKSUM_AT..PLAN_LENGTH_AT].copy_from_slice(&checksum.to_le_bytes());
    }
}

/// How many of a file's first bytes [`read`] needs, given the first [`HEADER_BYTES`] or all that there are.
pub fn front_bytes(header: &[u8]) -> usize {
    let plan_bytes = header.get(..HEADER_BYTES).map_or(0, |header| field(header, PLAN_LENGTH_AT, 8));
    HEADER_BYTES + if plan_bytes <= MAX_PLAN_BYTES { plan_bytes } else { 0 }
}

/// Where a file's weights lie, and the checksum that they should have.
#[derive(Clone)]
pub struct StoredWeights {
    pub range: Range<usize>,
    pub checksum: u32,
}

/// The program, copied out and not yet verified, from the first `bytes` of a file of `file_bytes`.
pub fn read(bytes: &[u8], file_bytes: usize) -> Result<(Program, StoredWeights)> {
    let damaged = |how: &str| error!(InvalidModel, "it is {how}\nhelp: copy it again, in binary mode");
    let header = bytes.get(..HEADER_BYTES).ok_or_else(|| damaged("cut short"))?;
    if !header.starts_with(&MAGIC) {
        return Err(damaged("damaged: its first bytes are wrong"));
    }
    let version = field(header, VERSION_AT, 4);
    ensure!(
        (1..=VERSION as usize).contains(&version),
        Unsupported,
        "it has format version {version}, and this release reads up to {VERSION}\nhelp: update the runtime, or compile the model with this release"
    );
    ensure!(
        field(header, PLAN_LENGTH_AT, 8) <= MAX_PLAN_BYTES,
        InvalidModel,
        "it is damaged, or its plans are past the limit of {} MiB",
        MAX_PLAN_BYTES >> 20
    );
    let checked = checked_part(bytes).ok_or_else(|| damaged("cut short"))?;
    if crc32fast::hash(checked) as usize != field(header, PLAN_CHECKSUM_AT, 4) {
        return Err(damaged("damaged: the checksum of its plan is wrong"));
    }
    let start = field(header, WEIGHTS_OFFSET_AT, 8);
    let range = start..start.saturating_add(field(header, WEIGHTS_LENGTH_AT, 8));
    if range.end > file_bytes {
        return Err(damaged("cut short"));
    }
    if !start.is_multiple_of(WEIGHTS_ALIGNMENT) {
        return Err(damaged("damaged: its weights are misaligned"));
    }
    let message = &checked[HEADER_BYTES - PLAN_LENGTH_AT..];
    let unreadable = |refusal| damaged(&format!("damaged: {refusal}"));
    features::check(&Needs::decode(Raw::Bytes(message)).map_err(unreadable)?.features)?;
    let mut program = Program::decode(Raw::Bytes(message)).map_err(unreadable)?;
    if version == 1 {
        version1::convert(&mut program, message).map_err(unreadable)?;
    }
    Ok((program, StoredWeights { range, checksum: field(header, WEIGHTS_CHECKSUM_AT, 4) as u32 }))
}
