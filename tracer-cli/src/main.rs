fn main() -> std::process::ExitCode {
    tracer_cli::main()
}
