//! Writes NEON's inner loops. `step` describes each product once, and `schedule` orders it for each core. `depthwise`
//! describes the tiles of depthwise layers, and `nibbles` those of four-bit codes, which `order` orders.

mod depthwise;
mod nibbles;
mod order;
mod schedule;
mod step;

use std::fmt::Write;
use std::path::Path;

use depthwise::{Numbers, Shape};
use schedule::{Core, assemble};
use step::{Product, Step};

/// Smaller tiles have too few multiplies to hide their loads behind, and are rare. They take the plain loop.
fn cores_for(product: Product, rows: usize, vectors: usize) -> &'static [Core] {
    match product {
        _ if vectors < product.least_scheduled_vectors() || rows < product.least_scheduled_rows() => &[],
        Product::Floats => &[Core::LoadsBetween, Core::LoadsBeside],
        Product::Halves | Product::Dots => &[Core::LoadsBeside],
        Product::Shorts | Product::PairedBytes | Product::Bytes => &[Core::LoadsBetween],
    }
}

fn write_function(code: &mut String, name: &str, assembly: &str) -> std::fmt::Result {
    let text = assembly.replace('{', "{{").replace('}', "}}");
    writeln!(code, "/// # Safety\n/// It follows no ABI, so only its module's `asm!` calls it.\n#[unsafe(naked)]")?;
    writeln!(code, "unsafe extern \"C\" fn {name}() {{ std::arch::naked_asm!({text:?}) }}")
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
        write_function(code, &name(core), &format!("{}.balign {alignment}\n{lines}", product.directive()))?;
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

fn products() -> Result<String, std::fmt::Error> {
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
    Ok(code)
}

fn depthwise_tiles() -> Result<String, std::fmt::Error> {
    const WIDTHS: [usize; 2] = [4, 7];
    let mut code = format!("pub const WIDTHS: [usize; 2] = {WIDTHS:?};\n");
    for (name, offset) in depthwise::FIELDS {
        writeln!(code, "const _: () = assert!(std::mem::offset_of!(Tile, {name}) == {offset});")?;
    }
    let mut names = Vec::new();
    for numbers in Numbers::ALL {
        for (stride, height) in [(1, 1), (1, 2), (2, 1), (2, 2)] {
            for width in WIDTHS {
                let name = format!("{numbers:?}_{height}x{width}_stride_{stride}").to_lowercase();
                let lines = depthwise::assemble(Shape { numbers, stride, height, width }).join("\n");
                write_function(&mut code, &name, &format!("{}{lines}", numbers.directive()))?;
                names.push(name);
            }
        }
    }
    writeln!(code, "/// By numbers, stride, height and width.")?;
    writeln!(code, "const LOOPS: [unsafe extern \"C\" fn(); {}] = [{}];", names.len(), names.join(", "))?;
    Ok(code)
}

fn nibble_tiles() -> Result<String, std::fmt::Error> {
    use nibbles::Product::{Dots, Squares, Widening};
    let mut code = String::new();
    for (product, rows, vectors) in [(Widening, 4, 2), (Widening, 1, 4), (Dots, 4, 2), (Dots, 1, 4), (Squares, 8, 1)] {
        let table = format!("{product:?}_{rows}x{vectors}").to_uppercase();
        let name = |terms: usize| format!("nibbles_{table}_{terms}").to_lowercase();
        for terms in [16, 32] {
            let lines = nibbles::assemble(nibbles::Shape { product, rows, vectors, terms }).join("\n");
            write_function(&mut code, &name(terms), &format!("{}{lines}", product.directive()))?;
        }
        writeln!(code, "pub const {table}: Loops = [{}, {}];", name(16), name(32))?;
    }
    Ok(code)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build");
    if std::env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64" {
        let folder = std::env::var("OUT_DIR")?;
        std::fs::write(Path::new(&folder).join("loops.rs"), products()?)?;
        std::fs::write(Path::new(&folder).join("depthwise.rs"), depthwise_tiles()?)?;
        std::fs::write(Path::new(&folder).join("nibbles.rs"), nibble_tiles()?)?;
    }
    Ok(())
}
