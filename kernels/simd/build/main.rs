//! Writes the inner loops of NEON's products: `step` describes each once, and `schedule` orders it for each core.

mod schedule;
mod step;

use std::fmt::Write;
use std::path::Path;

use schedule::{Core, assemble};
use step::{Product, Step};

/// Smaller tiles have too few multiplies to hide their loads behind, and are rare. They take the plain loop.
fn cores_for(product: Product, rows: usize, vectors: usize) -> &'static [Core] {
    match product {
        _ if vectors < 4 || rows < product.least_scheduled_rows() => &[],
        Product::Floats => &[Core::LoadsBetween, Core::LoadsBeside],
        Product::Halves | Product::Dots => &[Core::LoadsBeside],
        Product::Shorts | Product::PairedBytes | Product::Bytes => &[Core::LoadsBetween],
    }
}

/// Writes a tile's functions, and gives the expression that chooses among them.
fn write_tile(code: &mut String, product: Product, rows: usize, vectors: usize) -> Result<String, std::fmt::Error> {
    let scheduled = cores_for(product, rows, vectors);
    let name = |core: Core| format!("{product:?}_{rows}x{vectors}_{core:?}").to_lowercase();
    for &core in [Core::OutOfOrder].iter().chain(scheduled) {
        let lines = assemble(&Step::of(product, rows, vectors, core), core).join("\n");
        // The short loops that do nearly all the work each stay within a page.
        let is_kept_whole = core == Core::OutOfOrder && !scheduled.is_empty();
        let alignment = if is_kept_whole { (4 * lines.lines().count()).next_power_of_two() } else { 16 };
        let text = format!("{}.balign {alignment}\n{lines}", product.directive()).replace('{', "{{").replace('}', "}}");
        writeln!(
            code,
            "/// # Safety\n/// Only `add_to_tile` calls it.\n#[unsafe(naked)]\nunsafe extern \"C\" fn {}() {{ std::arch::naked_asm!({text:?}) }}",
            name(core)
        )?;
    }
    // An in-order core without a loop of its own is better served by the other's.
    let choice = |core: Core| {
        name(
            scheduled
                .iter()
                .copied()
                .find(|&own| own == core)
                .or(scheduled.first().copied())
                .unwrap_or(Core::OutOfOrder),
        )
    };
    Ok(format!("[{}, {}, {}]", name(Core::OutOfOrder), choice(Core::LoadsBetween), choice(Core::LoadsBeside)))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build");
    if std::env::var("CARGO_CFG_TARGET_ARCH")? != "aarch64" {
        return Ok(());
    }
    let mut code = String::new();
    for (table, product) in [("FLOATS", Product::Floats), ("HALVES", Product::Halves)] {
        let mut tiles = String::new();
        for rows in 1..=5 {
            let row = (1..=4).map(|vectors| write_tile(&mut code, product, rows, vectors));
            write!(tiles, "[{}],", row.collect::<Result<Vec<_>, _>>()?.join(", "))?;
        }
        writeln!(code, "/// By rows and vectors, each from one.\npub const {table}: [[Loops; 4]; 5] = [{tiles}];")?;
    }
    let integers = [
        ("DOTS", Product::Dots, 5),
        ("SHORTS", Product::Shorts, 4),
        ("PAIRED_BYTES", Product::PairedBytes, 2),
        ("BYTES", Product::Bytes, 2),
    ];
    for (table, product, rows) in integers {
        let loops = write_tile(&mut code, product, rows, 4)?;
        writeln!(code, "/// For {rows} rows of a whole panel.\npub const {table}: Loops = {loops};")?;
    }
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("loops.rs"), code)?)
}
