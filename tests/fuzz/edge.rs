#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    edge_tests::fuzz::edge_contents(bytes);
});
