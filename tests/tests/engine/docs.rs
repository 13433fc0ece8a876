//! Docs that are generated.

use edge_compiler::onnx::operator_table;

#[test]
fn the_table_of_operators_is_current() {
    const HEAD: &str = "| Operator | Notes |\n|---|---|\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md");
    let page = std::fs::read_to_string(path).unwrap();
    let rows: String = operator_table().iter().map(|(name, note)| format!("| {name} | {note} |\n")).collect();
    let current = format!("{}{HEAD}{rows}", page.split(HEAD).next().unwrap());
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, &current).unwrap();
    } else {
        assert!(page == current, "run this test with UPDATE=1");
    }
}
