//! `edge-run boards`.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use edge_engine::tooling::{Board, KernelSet, Machine, allowed_cores, detect_gpu, nvrtc_version, version_text};
use serde_json::json;

use crate::text;

/// The board, or else the kind of processor, and the cores that the process may use.
pub fn machine_text() -> String {
    let machine = Machine::this();
    let cores = allowed_cores();
    let little = cores.len() - machine.big_cores(&cores).len();
    let little = if little > 0 { format!(", {little} of them little") } else { String::new() };
    format!("{}, {}{little}", machine.board().unwrap_or(std::env::consts::ARCH), text::counted(cores.len(), "core"))
}

/// Its cores, its features and its GPU.
fn columns(board: &Board) -> [String; 3] {
    let cores: Vec<_> = board.cores.iter().map(|cores| format!("{} {}", cores.count, cores.name)).collect();
    let gpu = board.gpu.as_ref().map_or(String::new(), |gpu| {
        let mut jetpacks: Vec<_> =
            gpu.jetpacks.iter().map(|own| &*own.version).filter(|version| !version.contains('.')).collect();
        jetpacks.sort_unstable();
        format!("sm_{}, JetPack {}", gpu.architecture, jetpacks.join(", "))
    });
    [cores.join(" + "), board.target().processor.kernels.name().into(), gpu]
}

pub fn boards(as_json: bool) -> Result<()> {
    let boards = Board::names()
        .map(|name| Ok((name, Board::find(name).map_err(|text| anyhow!(text))?)))
        .collect::<Result<Vec<_>>>()?;
    let machine = Machine::this();
    let cores = allowed_cores();
    let cuda = detect_gpu();
    let detected = machine.board();
    let big = machine.big_cores(&cores);
    let nvrtc = nvrtc_version().map(version_text);
    let kernels: Vec<_> = KernelSet::available().map(KernelSet::name).collect();
    let mut out = io::stdout().lock();
    if as_json {
        let boards = boards.iter().map(|(name, board)| {
            let [cores, kernels, gpu] = columns(board);
            json!({ "name": name, "description": board.description, "cores": cores, "kernels": kernels, "gpu": (!gpu.is_empty()).then_some(gpu) })
        });
        let gpu = cuda.ok().map(|cuda| json!({ "architecture": cuda.gpu.architecture, "multiprocessors": cuda.gpu.multiprocessors, "driver": version_text(cuda.version) }));
        let little: Vec<_> = cores.iter().filter(|core| !big.contains(core)).collect();
        let machine = json!({ "board": detected, "kernels": kernels, "big_cores": big, "little_cores": little, "gpu": gpu, "nvrtc": nvrtc });
        return Ok(writeln!(out, "{}", json!({ "boards": boards.collect::<Vec<_>>(), "machine": machine }))?);
    }
    writeln!(out, "  {:16}{:29}{:14}GPU", "board", "cores", "kernels")?;
    for (name, board) in &boards {
        let [cores, kernels, gpu] = columns(board);
        let row = format!("{} {name:16}{cores:29}{kernels:14}{gpu}", if detected == Some(name) { '*' } else { ' ' });
        writeln!(out, "{}", row.trim_end())?;
    }
    writeln!(
        out,
        "\nthis machine  {}{}",
        machine_text(),
        if detected.is_some() { "" } else { "; no known board, so its features are detected" }
    )?;
    writeln!(out, "kernels       {}", kernels.join(", "))?;
    match cuda {
        Ok(cuda) => writeln!(
            out,
            "GPU           sm_{} with {} multiprocessors, driver {}",
            cuda.gpu.architecture,
            cuda.gpu.multiprocessors,
            version_text(cuda.version)
        )?,
        Err(cause) => writeln!(out, "GPU           none: {}", cause.to_string().lines().next().unwrap_or_default())?,
    }
    Ok(writeln!(out, "NVRTC         {}", nvrtc.as_deref().unwrap_or("none"))?)
}
