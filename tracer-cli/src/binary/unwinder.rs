//! Finds the callers of an x86-64 thread from its registers and its stack, by the tables in `.eh_frame`.
//!
//! It stops where it cannot go on, and says where it has guessed. The crates for this fall back to frame pointers
//! without telling, and follow too few registers for the loader and for hand-written assembly.

use std::sync::Arc;

use addr2line::gimli::{
    CfaRule, Encoding, EvaluationResult, Format, Location, Register, RegisterRule, UnwindContext,
    UnwindExpression, Value, X86_64,
};
use rustc_hash::FxHashMap;

use super::Image;

/// Deeper frames are left out, as from a stack that ends too soon.
pub const MAX_FRAMES: usize = 2048;
/// An expression that takes more steps is taken for a loop.
const MAX_EXPRESSION_STEPS: u32 = 1000;

/// The general registers and then the program counter, by their numbers in DWARF. `None` is not known.
#[derive(Clone, Copy, Default)]
pub struct Registers(pub [Option<u64>; 17]);

impl Registers {
    fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(place) = self.0.get_mut(usize::from(register.0)) {
            *place = value;
        }
    }
}

/// The memory that a thread's frames are in.
pub trait Stack {
    fn word(&self, address: u64) -> Option<u64>;
    /// Whether `address` is below the stack pointer, and what was popped from there is not to be had.
    fn has_dropped(&self, address: u64) -> bool;
}

/// A thread's stack, from its stack pointer up.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Stack for StackCopy<'_> {
    fn has_dropped(&self, address: u64) -> bool {
        address < self.start
    }

    fn word(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(usize::try_from(address.checked_sub(self.start)?).ok()?..)?;
        rest.first_chunk().map(|word| u64::from_le_bytes(*word))
    }
}

/// A call that the machine has made. Its part of the stack goes from `sp` up to `cfa`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MachineFrame {
    /// An address within the instruction that it is running, or calling from.
    pub address: u64,
    pub sp: u64,
    /// The stack pointer before it was called, unless there is no way to tell.
    pub cfa: Option<u64>,
    pub caller: FoundBy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FoundBy {
    #[default]
    Tables,
    /// The caller was interrupted by a signal, so its program counter is no return address.
    SignalContext,
    /// It is a guess.
    FramePointer,
}

/// What is known of a frame's caller.
#[derive(Default)]
pub struct Step {
    cfa: Option<u64>,
    caller: Option<Registers>,
    is_outermost: bool,
    found_by: FoundBy,
}

impl Step {
    /// For code without tables. If that keeps no frame pointer, a caller is passed over or the walk ends.
    pub fn by_frame_pointer(registers: &Registers, stack: &dyn Stack) -> Step {
        let follow = || {
            let frame = registers.get(X86_64::RBP).filter(|frame| frame % 8 == 0)?;
            let mut caller = Registers::default();
            caller.set(X86_64::RBP, Some(stack.word(frame)?));
            caller.set(X86_64::RA, Some(stack.word(frame + 8)?));
            Some(Step {
                cfa: Some(frame + 16),
                caller: Some(caller),
                found_by: FoundBy::FramePointer,
                ..Step::default()
            })
        };
        follow().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Backtrace {
    /// Innermost first.
    pub frames: Vec<MachineFrame>,
    /// The last frame is the first of its thread.
    pub is_complete: bool,
    /// Some caller was found by a frame pointer.
    pub is_guess: bool,
}

/// `step` is asked about each frame's address. It gives `None` where the process has no code.
pub fn unwind(mut registers: Registers, mut step: impl FnMut(u64, &Registers) -> Option<Step>) -> Backtrace {
    let (mut backtrace, mut is_return_address, mut is_guess) = (Backtrace::default(), false, false);
    while backtrace.frames.len() < MAX_FRAMES
        && let (Some(pc), Some(sp)) = (registers.get(X86_64::RA), registers.get(X86_64::RSP))
    {
        let address = pc.wrapping_sub(is_return_address.into());
        let Some(found) = step(address, &registers) else { break };
        let cfa = found.cfa.filter(|&cfa| cfa > sp);
        backtrace.frames.push(MachineFrame { address, sp, cfa, caller: found.found_by });
        backtrace.is_complete = found.is_outermost;
        backtrace.is_guess |= is_guess;
        is_return_address = found.found_by != FoundBy::SignalContext;
        is_guess = found.found_by == FoundBy::FramePointer;
        // `vfork` keeps its return address in a register, so its frame is empty.
        let is_empty_leaf = backtrace.frames.len() == 1 && found.cfa == Some(sp);
        // A handler may run on an alternate stack, which can lie above the one that it has interrupted.
        let caller_sp = if is_return_address && !is_empty_leaf { cfa } else { found.cfa };
        let (Some(caller), Some(_)) = (found.caller, caller_sp) else { break };
        registers = caller;
        registers.set(X86_64::RSP, caller_sp);
    }
    backtrace
}

/// The row of an unwind table.
struct Row {
    cfa: CfaRule<usize>,
    registers: Vec<(Register, RegisterRule<usize>)>,
    is_signal_frame: bool,
}

/// One binary's tables, with the rows that have been worked out.
pub struct Unwinder {
    pub image: Arc<Image>,
    rows: FxHashMap<u64, Option<Row>>,
    context: Box<UnwindContext<usize>>,
}

impl Unwinder {
    pub fn new(image: Arc<Image>) -> Unwinder {
        Unwinder { image, rows: FxHashMap::default(), context: Box::default() }
    }

    /// `address` is as `nm` prints it.
    pub fn step(&mut self, address: u64, registers: &Registers, stack: &dyn Stack) -> Step {
        let (image, context) = (&*self.image, &mut *self.context);
        match self.rows.entry(address).or_insert_with(|| read_row(image, context, address)) {
            Some(row) => Evaluator { image, registers, stack }.step(row),
            None => Step::by_frame_pointer(registers, stack),
        }
    }
}

fn read_row(image: &Image, context: &mut UnwindContext<usize>, address: u64) -> Option<Row> {
    let (entry, (section, bases)) = (image.unwind_entry(address)?, image.eh_frame());
    let row = entry.unwind_info_for_address(&section, &bases, context, address).ok()?;
    let registers = row.registers().cloned().collect();
    Some(Row { cfa: row.cfa().clone(), registers, is_signal_frame: entry.is_signal_trampoline() })
}

/// Applies a row to one frame.
struct Evaluator<'a> {
    image: &'a Image,
    registers: &'a Registers,
    stack: &'a dyn Stack,
}

impl Evaluator<'_> {
    fn step(&self, row: &Row) -> Step {
        let cfa = match &row.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.registers.get(*register).map(|base| base.wrapping_add_signed(*offset))
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None),
        };
        let return_rule = row.registers.iter().find(|(register, _)| *register == X86_64::RA);
        let is_outermost = matches!(return_rule, None | Some((_, RegisterRule::Undefined)));
        let caller = cfa.filter(|_| !is_outermost).map(|cfa| {
            let mut caller = *self.registers;
            for (register, rule) in &row.registers {
                caller.set(*register, self.value_in_caller(*register, rule, cfa));
            }
            caller
        });
        let found_by = if row.is_signal_frame { FoundBy::SignalContext } else { FoundBy::Tables };
        Step { cfa, caller, is_outermost, found_by }
    }

    fn value_in_caller(&self, register: Register, rule: &RegisterRule<usize>, cfa: u64) -> Option<u64> {
        let saved_at = match rule {
            RegisterRule::Offset(offset) => cfa.wrapping_add_signed(*offset),
            RegisterRule::Expression(expression) => self.evaluate(expression, Some(cfa))?,
            RegisterRule::ValOffset(offset) => return Some(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValExpression(expression) => return self.evaluate(expression, Some(cfa)),
            RegisterRule::Register(other) => return self.registers.get(*other),
            RegisterRule::SameValue => return self.registers.get(register),
            _ => return None,
        };
        // Compilers do not describe the pops of an epilogue. A place below the stack has been popped already.
        if self.stack.has_dropped(saved_at) && register != X86_64::RA {
            return self.registers.get(register);
        }
        self.stack.word(saved_at)
    }

    fn evaluate(&self, expression: &UnwindExpression<usize>, cfa: Option<u64>) -> Option<u64> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = expression.get(&self.image.eh_frame().0).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.registers.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.stack.word(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Unwinds by frame pointers, in a process whose code is from 0x100 to 0x200.
    fn addresses(rbp: u64, words: &[u64]) -> (Vec<u64>, bool) {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let (stack, mut registers) = (StackCopy { start: 0x1000, bytes: &bytes }, Registers::default());
        for (register, value) in [(X86_64::RA, 0x110), (X86_64::RSP, 0x1000), (X86_64::RBP, rbp)] {
            registers.set(register, Some(value));
        }
        let backtrace = unwind(registers, |address, registers| {
            (0x100..0x200).contains(&address).then(|| Step::by_frame_pointer(registers, &stack))
        });
        assert!(!backtrace.is_complete);
        (backtrace.frames.iter().map(|frame| frame.address).collect(), backtrace.is_guess)
    }

    #[test]
    fn a_caller_that_a_frame_pointer_gives_is_a_guess() {
        assert_eq!(addresses(0x1000, &[0x1010, 0x121, 0, 0x131]), (vec![0x110, 0x120, 0x130], true));
    }

    #[test]
    fn unwinding_ends_at_a_loop_and_at_an_address_that_is_no_code() {
        assert_eq!(addresses(0x1000, &[0x1000, 0x121]).0, [0x110, 0x120]);
        assert_eq!(addresses(0x1000, &[0x1010, 0x900]), (vec![0x110], false));
        assert_eq!(addresses(7, &[]), (vec![0x110], false));
    }
}
