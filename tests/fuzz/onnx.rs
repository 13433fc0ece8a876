#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    edge_tests::fuzz::any_file(bytes);
});
