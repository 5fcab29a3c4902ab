use std::fs;
use std::path::Path;

use super::*;

#[test]
fn inputs_that_once_broke_a_promise_no_longer_do() {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/kept");
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let inputs: Vec<_> = list(&kept).flat_map(|folder| list(&folder)).collect();
    assert!(!inputs.is_empty());
    for path in inputs {
        let target = match path.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap() {
            "blocks" => blocks,
            "ctf" => ctf,
            "ctf_json" => ctf_json,
            "jitdump" => jitdump,
            "names" => names,
            "options" => options,
            "patterns" => patterns,
            "perf_map" => perf_map,
            "plans" => plans,
            "rings" => rings,
            "stack_maps" => stack_maps,
            "stream" => stream,
            "tsdl" => tsdl,
            other => panic!("there is no target named {other}"),
        };
        println!("{}", path.display());
        target(&fs::read(&path).unwrap());
    }
}
