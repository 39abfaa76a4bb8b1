#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rowcast_fuzz::expression(bytes));
