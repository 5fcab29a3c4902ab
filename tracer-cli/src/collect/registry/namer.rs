//! Looks up names and source lines on a thread of its own, since a large program's debug information takes seconds.
//!
//! A function's first record has only its place. The one from here replaces that, and if the recorder is killed before,
//! a reader looks the name up itself.

use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam::channel::{Sender, unbounded};
use rustc_hash::FxHashMap;

use crate::binary::{Binaries, Image, Search};
use crate::trace::{Function, FunctionId, Module, Record};

pub struct Request {
    pub function: FunctionId,
    pub module_id: u32,
    pub module: Module,
    /// The files may be out of reach by the time that the request is served.
    pub image: Arc<Image>,
    pub offset: u64,
}

pub struct Namer {
    requests: Sender<Request>,
    thread: JoinHandle<()>,
}

impl Namer {
    /// `None` if no thread can be started.
    pub fn start(search: Search, records: Sender<Record>) -> Option<Namer> {
        let (requests, queue) = unbounded();
        let work = move || {
            let (mut binaries, mut modules) = (Binaries::new(search), FxHashMap::default());
            let mut send = |record| _ = records.send(record);
            for Request { function, module_id, module, image, offset } in queue {
                binaries.share(module_id, &module, image);
                let module = (module_id, modules.entry(module_id).or_insert(module));
                let described = describe(&mut binaries, module, offset, true, &mut send);
                send(Record::Function(function, described));
            }
        };
        let thread = std::thread::Builder::new().name("namer".into()).spawn(work).ok()?;
        Some(Namer { requests, thread })
    }

    pub fn request(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    pub fn finish(self) {
        drop(self.requests);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

/// As [`Binaries::describe`]. The first time that a module has a problem, `send` gets its record again.
pub fn describe(
    binaries: &mut Binaries,
    (id, module): (u32, &mut Module),
    offset: u64,
    at_start: bool,
    send: &mut impl FnMut(Record),
) -> Function {
    let had_problem = module.problem.is_some();
    let function = binaries.describe(id, module, offset, at_start);
    if module.problem.is_some() && !had_problem {
        send(Record::Module(id, module.clone()));
    }
    function
}
