//! Unwind data for stubs.
//!
//! A stub is described as a signal frame that has interrupted the instruction which it stands for. So an unwinder
//! goes on with the binary's own data for that very address, and finds its handlers and cleanups.

use gimli::constants::*;
use tracer_rt::plan::UNWIND_SPAN;

use crate::instrument::plan::output::{Row, Unwind};

const RSP: u8 = 7;
const RIP: u8 = 16;
const RIP_VALUE: [u8; 2] = [DW_OP_breg16.0, 0];
const RELATIVE: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;

/// libgcc tells frames apart by their canonical frame addresses. So a stub's is this far above the stack pointer that
/// it restores, and a trampoline's twice as far.
const FRAME_SHIFT: i32 = 8;

/// Adds a record, which `write` gives all of but the length. Returns its offset.
fn put_record(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
    let start = out.len();
    out.extend([0; 4]);
    write(out);
    out.resize(out.len().next_multiple_of(8), DW_CFA_nop.0);
    let len = (out.len() - start - 4) as u32;
    out[start..][..4].copy_from_slice(&len.to_le_bytes());
    start as u32
}

/// The head of a record for `len` bytes from `first`, in a section that is at `base` and starts with the common record.
fn put_range(out: &mut Vec<u8>, base: u32, first: u32, len: u32) {
    out.extend((out.len() as u32).to_le_bytes());
    out.extend(first.wrapping_sub(base + out.len() as u32).to_le_bytes());
    out.extend(len.to_le_bytes());
    out.push(0);
}

fn put_row(out: &mut Vec<u8>, row: &Row, before: Option<&Row>, alignment: u32) {
    if before.is_none_or(|before| before.depth != row.depth) {
        // The offset is signed, and counts in units of -8.
        let factored = (row.depth + FRAME_SHIFT) / -8;
        out.extend([DW_CFA_def_cfa_offset_sf.0, factored as u8 & 0x7f]);
    }
    if before.is_none_or(|before| before.original != row.original) {
        // The original's address is the bias, which is the first word of the plan, plus a constant.
        out.extend([DW_CFA_val_expression.0, RIP, 15]);
        out.extend(RIP_VALUE);
        out.push(DW_OP_const4s.0);
        out.extend(alignment.wrapping_neg().to_le_bytes());
        out.extend([DW_OP_and.0, DW_OP_deref.0, DW_OP_const4u.0]);
        out.extend(row.original.to_le_bytes());
        out.push(DW_OP_plus.0);
    }
}

/// Describes the stubs, which end at `stubs_end`, for records that go at offset `base` of the plan and an index that
/// goes right after them. `rows` are by offset.
pub fn describe(rows: &[Row], stubs_end: u32, alignment: u32, base: u32) -> Unwind {
    let mut records = Vec::new();
    put_record(&mut records, |out| {
        out.extend([0, 0, 0, 0, 1]);
        out.extend(b"zRS\0");
        // Code counts in bytes, and data in units of -8.
        out.extend([1, 0x78, RIP, 1, RELATIVE]);
        out.extend([DW_CFA_def_cfa.0, RSP, FRAME_SHIFT as u8, DW_CFA_val_offset.0, RSP, 1]);
    });
    let mut spans = Vec::new();
    for start in (0..stubs_end).step_by(UNWIND_SPAN as usize) {
        let end = stubs_end.min(start + UNWIND_SPAN);
        let first = rows.partition_point(|row| row.offset <= start).saturating_sub(1);
        let record = put_record(&mut records, |out| {
            put_range(out, base, start, end - start);
            let (mut location, mut before) = (start, None);
            for row in rows[first..].iter().take_while(|row| row.offset < end) {
                match row.offset.saturating_sub(location) {
                    0 => {}
                    step @ ..64 => out.push(DW_CFA_advance_loc.0 | step as u8),
                    step => out.extend([DW_CFA_advance_loc2.0, step as u8, (step >> 8) as u8]),
                }
                put_row(out, row, before, alignment);
                (location, before) = (location.max(row.offset), Some(row));
            }
        });
        spans.push([start, base + record]);
    }
    // A trampoline is treated as if it had jumped already. The shim says where the record applies.
    let trampoline_record = put_record(&mut records, |out| {
        put_range(out, base, 0, 0);
        out.extend([DW_CFA_def_cfa_offset.0, 2 * FRAME_SHIFT as u8]);
        out.extend([DW_CFA_val_offset.0, RSP, 2, DW_CFA_val_expression.0, RIP, 13]);
        out.extend([DW_OP_breg16.0, 1, DW_OP_deref_size.0, 4]);
        out.extend([DW_OP_const1u.0, 32, DW_OP_shl.0, DW_OP_const1u.0, 32, DW_OP_shra.0]);
        out.extend([DW_OP_breg16.0, 5, DW_OP_plus.0]);
    });
    records.extend([0; 8]);

    let index_at = base + records.len() as u32;
    let encodings = [1, RELATIVE, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0];
    let mut index = vec![u32::from_le_bytes(encodings), base.wrapping_sub(index_at + 4), spans.len() as u32];
    index.extend(spans.as_flattened().iter().map(|offset| offset.wrapping_sub(index_at)));
    Unwind { records, index, trampoline_record: base + trampoline_record }
}
