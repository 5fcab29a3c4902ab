fn main() {
    std::process::exit(tracer_cli::main())
}
