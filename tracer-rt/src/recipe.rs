//! A recipe: the steps that read a call's values from registers and memory, and the bytes that they make of them.
//!
//! The command line works a recipe out from debug information. The shim only runs it, and the bytes are given their
//! meaning when they are collected. The same steps run over the registers that a uprobe has saved.
//!
//! Steps work on a small stack of words. Each value ends with a `Write` step, which gives a [`Status`] byte and then
//! what that says. Nothing is read after a step has failed, until the next value begins.

/// The most that a recipe writes. A string is cut to leave room for the values after it.
pub const MAX_BYTES: usize = 1020;
/// A recipe that writes at most this much needs only a little of the stack.
pub const SHORT_BYTES: usize = 96;
pub const STACK_DEPTH: usize = 18;

/// Registers go by DWARF's numbers for x86-64. A vector register gives its low half.
pub mod register {
    pub const RAX: u8 = 0;
    pub const RDX: u8 = 1;
    pub const RBP: u8 = 6;
    /// It points to the return address, at an entry and at a return alike.
    pub const RSP: u8 = 7;
    pub const XMM0: u8 = 17;
    /// Where the System V convention passes integers: `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9`.
    pub const ARGUMENTS: [u8; 6] = [5, 4, 1, 2, 8, 9];
    pub const FLOAT_ARGUMENTS: u8 = 8;
}

const PAGE: u64 = 4096;
/// A value takes at least two steps, and at most nine bytes unless it is a string.
const BYTES_PER_STEP: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Register(u8),
    /// It has 48 bits.
    Constant(i64),
    Errno,
    /// Keeps the first or second word of an entry, for `Recall` to give at that call's return.
    Remember(u8),
    Recall(u8),
    /// The lesser of two signed words.
    Minimum,
    Add,
    Multiply,
    ShiftRight(u8),
    /// Keeps this many bits, and fills the others with zeros or with the sign.
    ZeroExtend(u8),
    SignExtend(u8),
    /// Fails if the word is 0.
    CheckPointer,
    /// Replaces an address by this many bytes from there.
    Load(u8),
    /// The low bytes of a word.
    Write(u8),
    /// What an address points to, up to a zero byte or this many bytes.
    WriteString(u16),
    /// Takes an address and then a count of elements.
    WriteArray {
        element_bytes: u8,
        max_bytes: u16,
    },
}

impl Step {
    pub const MAX_CONSTANT: i64 = (1 << 47) - 1;

    pub fn encode(self) -> [u8; 8] {
        let (code, small, large): (i64, u8, i64) = match self {
            Step::Register(number) => (0, number, 0),
            Step::Constant(value) => (1, 0, value),
            Step::Errno => (2, 0, 0),
            Step::Remember(index) => (3, index, 0),
            Step::Recall(index) => (4, index, 0),
            Step::Add => (5, 0, 0),
            Step::Multiply => (6, 0, 0),
            Step::ShiftRight(bits) => (7, bits, 0),
            Step::ZeroExtend(bits) => (8, bits, 0),
            Step::SignExtend(bits) => (9, bits, 0),
            Step::CheckPointer => (10, 0, 0),
            Step::Load(bytes) => (11, bytes, 0),
            Step::Write(bytes) => (12, bytes, 0),
            Step::WriteString(max_bytes) => (13, 0, max_bytes.into()),
            Step::WriteArray { element_bytes, max_bytes } => (14, element_bytes, max_bytes.into()),
            Step::Minimum => (15, 0, 0),
        };
        (large << 16 | i64::from(small) << 8 | code).to_le_bytes()
    }

    #[inline(always)]
    pub fn decode(bytes: [u8; 8]) -> Option<Step> {
        let (small, large) = (bytes[1], i64::from_le_bytes(bytes) >> 16);
        Some(match bytes[0] {
            0 => Step::Register(small),
            1 => Step::Constant(large),
            2 => Step::Errno,
            3 => Step::Remember(small),
            4 => Step::Recall(small),
            5 => Step::Add,
            6 => Step::Multiply,
            7 => Step::ShiftRight(small),
            8 => Step::ZeroExtend(small),
            9 => Step::SignExtend(small),
            10 => Step::CheckPointer,
            11 => Step::Load(small),
            12 => Step::Write(small),
            13 => Step::WriteString(large as u16),
            14 => Step::WriteArray { element_bytes: small, max_bytes: large as u16 },
            15 => Step::Minimum,
            _ => return None,
        })
    }

    /// The most that it writes.
    pub fn max_bytes(self) -> usize {
        match self {
            Step::Write(_) => 9,
            Step::WriteString(max_bytes) | Step::WriteArray { max_bytes, .. } => 9 + usize::from(max_bytes),
            _ => 0,
        }
    }
}

/// The first byte of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Nothing follows. It is 0, so that bytes which were never written read as this.
    Unknown = 0,
    /// The value's bytes follow. For a string or an array, their count comes first, in two bytes.
    Whole = 1,
    /// The same, and there was more.
    Cut = 2,
    /// The same, and the next byte could not be read.
    Unterminated = 3,
    /// A pointer on the way to it was null. Nothing follows.
    NullOnTheWay = 4,
    /// The address that could not be read follows.
    Unreadable = 5,
    /// The address of a string or an array follows, as that is null or no memory may be read.
    AddressOnly = 6,
}

impl Status {
    pub fn decode(byte: u8) -> Status {
        use Status::*;
        let all = [Unknown, Whole, Cut, Unterminated, NullOnTheWay, Unreadable, AddressOnly];
        all.get(usize::from(byte)).copied().unwrap_or(Unknown)
    }
}

/// Why memory was not read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadError {
    Unmapped,
    NotAllowed,
}

/// A thread at a function's entry or return. What it does not have is `None`.
pub trait Machine {
    fn register(&self, number: u8) -> Option<u64>;

    /// Fills `buffer` from an address. The bytes all lie in one page.
    fn read(&mut self, _address: u64, _buffer: &mut [u8]) -> Result<(), ReadError> {
        Err(ReadError::NotAllowed)
    }

    fn errno(&self) -> Option<u64> {
        None
    }

    fn remember(&self, _index: u8, _word: u64) {}

    fn recall(&mut self, _index: u8) -> Option<u64> {
        None
    }
}

/// Runs a recipe, and returns how many bytes of `out` it has written.
#[inline(always)]
pub fn run(steps: &[[u8; 8]], machine: &mut impl Machine, out: &mut [u8]) -> usize {
    let mut run = Run { machine, stack: [0; _], depth: 0, failure: None, out, len: 0 };
    for (index, &bytes) in steps.iter().enumerate() {
        let Some(step) = Step::decode(bytes) else { break };
        if run.take(step, steps.len() - index - 1).is_none() {
            break;
        }
    }
    run.len
}

struct Run<'a, M> {
    machine: &'a mut M,
    stack: [u64; STACK_DEPTH],
    /// `0..=STACK_DEPTH`.
    depth: usize,
    /// What has gone wrong with the present value, and at which address.
    failure: Option<(Status, u64)>,
    out: &'a mut [u8],
    len: usize,
}

impl<M: Machine> Run<'_, M> {
    /// `None` if the recipe is malformed, or `out` is full.
    #[inline(always)]
    fn take(&mut self, step: Step, steps_left: usize) -> Option<()> {
        let word = match step {
            Step::Register(number) => self.known(self.machine.register(number)),
            Step::Constant(value) => value as u64,
            Step::Errno => self.known(self.machine.errno()),
            Step::Recall(index) => {
                let word = self.machine.recall(index);
                self.known(word)
            }
            Step::Minimum => (self.pop()? as i64).min(self.pop()? as i64) as u64,
            Step::Add => self.pop()?.wrapping_add(self.pop()?),
            Step::Multiply => self.pop()?.wrapping_mul(self.pop()?),
            Step::ShiftRight(bits) => self.pop()?.wrapping_shr(bits.into()),
            Step::ZeroExtend(bits) => zero_extend(self.pop()?, bits),
            Step::SignExtend(bits) => sign_extend(self.pop()?, bits) as u64,
            Step::CheckPointer => {
                let pointer = self.pop()?;
                if pointer == 0 {
                    self.fail(Status::NullOnTheWay, 0);
                }
                pointer
            }
            Step::Load(bytes) => {
                let address = self.pop()?;
                self.load(address, bytes)?
            }
            Step::Remember(index) => {
                let word = self.pop()?;
                self.machine.remember(index, word);
                return Some(());
            }
            Step::Write(bytes) => {
                let word = self.pop()?;
                let (status, word, bytes) = match self.failure.take() {
                    None => (Status::Whole, word, bytes),
                    Some((status, address)) => (status, address, address_bytes(status)),
                };
                return self.write(status, word, bytes);
            }
            Step::WriteString(max_bytes) => {
                let address = self.pop()?;
                return self.write_bytes(address, None, max_bytes.into(), steps_left);
            }
            Step::WriteArray { element_bytes, max_bytes } => {
                let (count, address) = (self.pop()?, self.pop()?);
                if (count as i64) < 0 {
                    self.fail(Status::Unknown, 0);
                }
                let len = count.saturating_mul(element_bytes.into());
                return self.write_bytes(address, Some(len), max_bytes.into(), steps_left);
            }
        };
        *self.stack.get_mut(self.depth)? = word;
        self.depth += 1;
        Some(())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<u64> {
        self.depth = self.depth.checked_sub(1)?;
        self.stack.get(self.depth).copied()
    }

    #[inline(always)]
    fn known(&mut self, word: Option<u64>) -> u64 {
        if word.is_none() {
            self.fail(Status::Unknown, 0);
        }
        word.unwrap_or(0)
    }

    fn fail(&mut self, status: Status, address: u64) {
        self.failure.get_or_insert((status, address));
    }

    fn load(&mut self, address: u64, bytes: u8) -> Option<u64> {
        let mut word = [0; 8];
        if self.failure.is_none() {
            match copy(self.machine, address, word.get_mut(..bytes.into())?, false) {
                (_, Ok(())) => {}
                (_, Err(ReadError::Unmapped)) => self.fail(Status::Unreadable, address),
                (_, Err(ReadError::NotAllowed)) => self.fail(Status::Unknown, 0),
            }
        }
        Some(u64::from_le_bytes(word))
    }

    /// All eight bytes are stored, which is quicker than a copy of some. The next value goes over the spare ones.
    #[inline(always)]
    fn write(&mut self, status: Status, word: u64, bytes: u8) -> Option<()> {
        let place: &mut [u8; 9] = self.out.get_mut(self.len..)?.first_chunk_mut()?;
        let word = if bytes == 0 { 0 } else { zero_extend(word, 8 * bytes.min(8)) };
        place[0] = status as u8;
        place[1..].copy_from_slice(&word.to_le_bytes());
        self.len += 1 + usize::from(bytes.min(8));
        Some(())
    }

    /// Without a `len`, the bytes end with a zero.
    #[inline(never)]
    fn write_bytes(&mut self, address: u64, len: Option<u64>, limit: usize, steps_left: usize) -> Option<()> {
        if let Some((status, address)) = self.failure.take() {
            return self.write(status, address, address_bytes(status));
        }
        if address == 0 && len != Some(0) {
            return self.write(Status::AddressOnly, 0, 8);
        }
        let room = self.out.get_mut(self.len + 3..)?;
        let limit =
            limit.min(room.len().saturating_sub(1 + (BYTES_PER_STEP * steps_left).min(room.len() / 2)));
        // One byte past the limit tells a string that just fits from one that is cut.
        let wanted = len.map_or(limit + 1, |len| len.min(limit as u64) as usize);
        let buffer = room.get_mut(..wanted)?;
        let (copied, outcome) = copy(self.machine, address, buffer, len.is_none());
        let kept = copied.min(limit);
        // Nothing that lies past the end of a string may reach the trace.
        buffer[kept..].fill(0);
        let status = match outcome {
            Err(ReadError::NotAllowed) => return self.write(Status::AddressOnly, address, 8),
            Err(ReadError::Unmapped) if copied == 0 => return self.write(Status::Unreadable, address, 8),
            Err(ReadError::Unmapped) => Status::Unterminated,
            Ok(()) if len.unwrap_or(copied as u64) > kept as u64 => Status::Cut,
            Ok(()) => Status::Whole,
        };
        let [low, high] = (kept as u16).to_le_bytes();
        *self.out[self.len..].first_chunk_mut()? = [status as u8, low, high];
        self.len += 3 + kept;
        Some(())
    }
}

fn address_bytes(failure: Status) -> u8 {
    if failure == Status::Unreadable { 8 } else { 0 }
}

/// Copies a page at a time, and returns how many bytes came before the end, a zero or a failure.
fn copy(
    machine: &mut impl Machine,
    address: u64,
    buffer: &mut [u8],
    stops_at_zero: bool,
) -> (usize, Result<(), ReadError>) {
    let mut copied = 0;
    while copied < buffer.len() {
        let from = address.wrapping_add(copied as u64);
        let end = buffer.len().min(copied + (PAGE - from % PAGE) as usize);
        let part = &mut buffer[copied..end];
        if let Err(error) = machine.read(from, part) {
            return (copied, Err(error));
        }
        if stops_at_zero && let Some(len) = part.iter().position(|&byte| byte == 0) {
            return (copied + len, Ok(()));
        }
        copied = end;
    }
    (copied, Ok(()))
}

/// `bits` is from 1 to 64, here and in the next.
#[inline(always)]
pub fn zero_extend(word: u64, bits: u8) -> u64 {
    let unused = 64u32.wrapping_sub(bits.into());
    word.wrapping_shl(unused).wrapping_shr(unused)
}

#[inline(always)]
pub fn sign_extend(word: u64, bits: u8) -> i64 {
    let unused = 64u32.wrapping_sub(bits.into());
    (word.wrapping_shl(unused) as i64).wrapping_shr(unused)
}

/// What stands before a recipe's steps, among the stubs of a plan.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Head {
    /// The function's address, less that of the end of this field.
    pub function: i32,
    /// See [`Part::check`](crate::values::Part::check).
    pub check: u16,
    pub step_count: u16,
    pub flags: u8,
}

impl Head {
    /// Otherwise it is for an entry.
    pub const RETURN: u8 = 1;
    /// It may write more than [`SHORT_BYTES`].
    pub const LONG: u8 = 2;
    /// It is for a tail call, after which the call goes on until an event with the next flag.
    pub const HANDS_OVER: u8 = 4;
    /// It is for an exit of another function, and only counts if the call has gone on there.
    pub const IF_HANDED_OVER: u8 = 8;
    /// The function is one with which a `vfork` child leaves its parent's thread.
    pub const REPLACES_PROCESS: u8 = 16;
}
