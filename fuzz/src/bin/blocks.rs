#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tracer_cli::fuzzing::blocks(input));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    tracer_fuzz::mutate_records(data, size, max_size, seed)
});
