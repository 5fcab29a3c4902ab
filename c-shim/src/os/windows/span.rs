//! `tracer::Span` of `tracer.h`, for MSVC. Defined in the header, it would get hooks, and its span would end as
//! soon as its constructor returned.

use core::ffi::c_char;

use crate::api::{tracer_shim_span_begin, tracer_shim_span_end};

#[unsafe(export_name = "??0Span@tracer@@QEAA@PEBD@Z")]
unsafe extern "C" fn construct(span: *mut *const c_char, name: *const c_char) -> *mut *const c_char {
    // SAFETY: the object's one field, and the C string that the header asks for.
    unsafe {
        span.write(name);
        tracer_shim_span_begin(name);
    }
    span
}

#[unsafe(export_name = "??1Span@tracer@@QEAA@XZ")]
unsafe extern "C" fn destroy(name: &*const c_char) {
    // SAFETY: the header asks that the name last as long as the object.
    unsafe { tracer_shim_span_end(*name) }
}
