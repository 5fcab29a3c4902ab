#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tracer_cli::fuzzing::plans(input));
