//! The symbols of gfortran and flang. A procedure in a module is spelled `module::procedure`, as debuggers do.

const EXTENSIONS: [&str; 10] = ["f", "for", "ftn", "fpp", "f77", "f90", "f95", "f03", "f08", "f18"];

/// Both compilers write names in lower case, which leaves the capitals for their own marks.
fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'$'))
}

/// `file` is the function's source file. Only that can tell the procedure `solve` from a C function `solve_`.
pub fn demangle(symbol: &str, file: Option<&str>) -> Option<String> {
    let parts: Vec<_> = if let Some(rest) = symbol.strip_prefix("__") {
        // gfortran has `__module_MOD_procedure` and `__module.submodule_MOD_procedure`.
        let (modules, procedure) = rest.split_once("_MOD_")?;
        modules.split('.').chain([procedure]).collect()
    } else if let Some(rest) = symbol.strip_prefix("_Q") {
        // flang puts a letter before the module, each submodule, the host and the procedure. A host without a name
        // is the main program.
        let (scopes, procedure) = rest.split_once('P')?;
        if !scopes.is_empty() && !scopes.starts_with(['M', 'F']) {
            return None;
        }
        scopes.split(['M', 'S', 'F']).filter(|scope| !scope.is_empty()).chain([procedure]).collect()
    } else {
        let (name, (_, extension)) = (symbol.strip_suffix('_')?, file?.rsplit_once('.')?);
        if !EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension)) {
            return None;
        }
        vec![name]
    };
    parts.iter().all(|part| is_name(part)).then(|| parts.join("::"))
}

#[cfg(test)]
#[test]
fn procedures_are_named_as_written_and_c_functions_are_left_alone() {
    let cases = [
        ("__heat_flow_MOD_step", None, Some("heat_flow::step")),
        ("__heat.detail_MOD_step", None, Some("heat::detail::step")),
        ("_QMheatSdetailFstepPinner", None, Some("heat::detail::step::inner")),
        ("_QFPinner", None, Some("inner")),
        ("solve_", Some("/src/solve.F90"), Some("solve")),
        ("solve_", Some("/src/solve.c"), None),
        ("solve_", None, None),
        ("__Big_MOD_Exp", None, None),
        ("_QueryPath", None, None),
    ];
    for (symbol, file, name) in cases {
        assert_eq!(demangle(symbol, file).as_deref(), name, "{symbol}");
    }
}
