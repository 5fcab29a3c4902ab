//! Tells a debugger of the stubs' unwind data, through GDB's JIT interface.
//!
//! The two symbols are not exported, since they would take the place of a real JIT's. A debugger finds them in the
//! library's full symbol table, where the build script makes them global.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;

/// An ELF object in memory, as a link of the debugger's list.
#[repr(C)]
pub struct Object {
    next: AtomicPtr<Object>,
    previous: AtomicPtr<Object>,
    address: AtomicUsize,
    len: AtomicUsize,
}

#[repr(C)]
struct Descriptor {
    version: u32,
    action: AtomicU32,
    relevant: AtomicPtr<Object>,
    first: AtomicPtr<Object>,
}

core::arch::global_asm!(
    ".pushsection .data.tracer_debugger, \"aw\"",
    ".balign 8",
    ".globl __jit_debug_descriptor; .hidden __jit_debug_descriptor; .type __jit_debug_descriptor, @object",
    "__jit_debug_descriptor: .quad 1, 0, 0",
    ".popsection",
    ".pushsection .text.tracer_debugger, \"ax\"",
    ".globl __jit_debug_register_code; .hidden __jit_debug_register_code; .type __jit_debug_register_code, @function",
    "__jit_debug_register_code: endbr64; ret",
    ".popsection",
);

unsafe extern "C" {
    safe static __jit_debug_descriptor: Descriptor;
    safe fn __jit_debug_register_code();
}

/// Both methods need the loader's lock to be held.
impl Object {
    pub fn register(&self, address: usize, len: usize) {
        let this = core::ptr::from_ref(self).cast_mut();
        self.address.store(address, Relaxed);
        self.len.store(len, Relaxed);
        self.previous.store(core::ptr::null_mut(), Relaxed);
        self.next.store(__jit_debug_descriptor.first.load(Relaxed), Relaxed);
        __jit_debug_descriptor.first.store(this, SeqCst);
        // SAFETY: null, or an object in the static table.
        if let Some(next) = unsafe { self.next.load(Relaxed).as_ref() } {
            next.previous.store(this, Relaxed);
        }
        self.announce(REGISTER);
    }

    pub fn unregister(&self) {
        let (previous, next) = (self.previous.load(Relaxed), self.next.load(Relaxed));
        // SAFETY: each is null, or an object in the static table.
        unsafe {
            previous.as_ref().map_or(&__jit_debug_descriptor.first, |it| &it.next).store(next, SeqCst);
            next.as_ref().inspect(|next| next.previous.store(previous, Relaxed));
        }
        self.announce(UNREGISTER);
    }

    fn announce(&self, action: u32) {
        __jit_debug_descriptor.relevant.store(core::ptr::from_ref(self).cast_mut(), SeqCst);
        __jit_debug_descriptor.action.store(action, SeqCst);
        __jit_debug_register_code();
    }
}
