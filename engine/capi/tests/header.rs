#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut header = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate().unwrap().write(&mut header);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write("include/edge.h", &header).unwrap();
    }
    assert!(std::fs::read("include/edge.h").unwrap() == header, "run this test with UPDATE=1");
}
