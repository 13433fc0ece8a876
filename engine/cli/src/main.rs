//! `edge-run`: runs, benchmarks, inspects and compiles models.

mod allocations;
mod arguments;
mod bench;
mod boards;
mod built_in;
mod calibration;
mod check;
mod detector;
mod draw;
mod inspect;
mod npy;
mod profile;
mod quantize;
mod run;
mod setup;
mod sizes;
mod sources;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser};

use crate::arguments::{Arguments, Command, Compile};

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("edge")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let _ = writeln!(io::stderr(), "note: {}", text::message(&record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

fn compile(arguments: &Compile) -> Result<()> {
    setup::refuse_repeats("--metadata", arguments.metadata.iter().map(|(key, _)| &**key))?;
    let request = setup::Request::new(&arguments.model, &arguments.common)?;
    let mut options = request.options.clone();
    ensure!(arguments.common.seed.is_none(), "an .edge file stores no seed\nhelp: give --seed when you run it");
    for (input, value) in setup::constants(&arguments.model, &arguments.constant)? {
        options = options.constant(&input, value);
    }
    for (output, input) in &arguments.state {
        options = options.state(output, input);
    }
    if arguments.common.detector == Default::default() {
        options = options.detections(Default::default());
    }
    if let Some(labels) = &arguments.labels {
        options = options.labels(detector::read_labels(labels)?);
    }
    if arguments.tune {
        options = options.tune(request.pool()?.threads());
    }
    if let Some(jetpack) = &arguments.jetpack {
        options = options.jetpack(jetpack);
    }
    if let Some(board) = &arguments.board {
        options = options.board(board);
    }
    for (key, value) in &arguments.metadata {
        options = options.metadata(key, value);
    }
    options.compile(&arguments.model, &arguments.output)?;
    let bytes = arguments.output.metadata()?.len() as usize;
    Ok(writeln!(io::stdout(), "wrote {:?}: {}", arguments.output, text::bytes(bytes))?)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "edge-run", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let _ = log::set_logger(&Logger).map(|()| log::set_max_level(log::LevelFilter::Info));
    let result = match arguments.command.unwrap_or_else(Command::built_in_bench) {
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Profile(arguments) => profile::profile(&arguments),
        Command::Boards { json } => boards::boards(json),
        Command::Completions { shell } => completions(shell),
        Command::Manual { folder } => clap_mangen::generate_to(Arguments::command(), folder).map_err(Into::into),
        Command::Run(arguments) => run::run(&arguments),
        Command::Compile(arguments) => compile(&arguments),
        Command::Quantize(arguments) => quantize::quantize(&arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Inspect(arguments) => inspect::inspect(&arguments),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has what it wanted.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", text::message(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
