//! What the unwind tables say of a function's frame, instruction by instruction.

use addr2line::gimli::{CfaRule, EhFrame, EhFrameOffset, RegisterRule, UnwindContext, UnwindSection, X86_64};

use super::{Image, Part};

/// How the caller's stack pointer is found, on x86-64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Frame {
    /// The stack holds nothing but the return address.
    Empty,
    /// It is at some greater distance from the stack pointer.
    Fixed,
    /// It is found through another register, so the stack pointer is free to move.
    Anchored,
    /// There is no caller, as in `_start`, or the caller is the kernel's delivery of a signal.
    Outermost,
    Unknown,
}

impl Image {
    /// The addresses at which a part's frame changes its kind, starting with the part's own. `None` if its unwind data
    /// cannot be read.
    pub fn frames(&self, part: &Part, context: &mut UnwindContext<usize>) -> Option<Vec<(u64, Frame)>> {
        let ((section, bases), entries) = (self.eh_frame(), self.unwind_entries());
        let rest = &entries[entries.partition_point(|entry| entry.range.start < part.range.start)..];
        let mut frames = vec![(part.range.start, Frame::Unknown)];
        let mut change = |address: u64, frame: Frame| {
            frames.pop_if(|last| last.0 >= address);
            if address < part.range.end && frames.last().is_none_or(|last| last.1 != frame) {
                frames.push((address, frame));
            }
        };
        for entry in rest.iter().take_while(|entry| entry.range.start < part.range.end) {
            let fde = section
                .fde_from_offset(&bases, EhFrameOffset(entry.offset), EhFrame::cie_from_offset)
                .ok()?;
            let mut rows = fde.rows(&section, &bases, context).ok()?;
            while let Some(row) = rows.next_row().ok()? {
                let frame = match (row.cfa(), row.register(X86_64::RA)) {
                    _ if fde.is_signal_trampoline() => Frame::Outermost,
                    (_, None | Some(RegisterRule::Undefined)) => Frame::Outermost,
                    (_, Some(rule)) if rule != RegisterRule::Offset(-8) => Frame::Unknown,
                    (CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 }, _) => Frame::Empty,
                    (CfaRule::RegisterAndOffset { register: X86_64::RSP, .. }, _) => Frame::Fixed,
                    _ => Frame::Anchored,
                };
                if row.start_address() < entry.range.end {
                    change(row.start_address(), frame);
                }
            }
            change(entry.range.end, Frame::Unknown);
        }
        Some(frames)
    }
}
