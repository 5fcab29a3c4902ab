//! Runs the steps of a layout over bytes. Positions are in bits.

use std::rc::Rc;

use super::fields::Field;
use super::schema::Values;

/// A number is read with one load, which may reach this far past its first byte.
pub const SLACK_BYTES: usize = 16;
/// Fields of no size could make each byte cost a million steps. LTTng's events take less than one for each byte.
const STEPS_PER_BYTE: i64 = 64;

#[derive(Clone, Copy)]
pub struct Number {
    slot: usize,
    bits: usize,
    alignment: usize,
    /// How many of a word's bits it leaves over.
    spare: u32,
    signed: bool,
}

impl Number {
    pub fn new(slot: usize, bits: usize, alignment: usize, signed: bool) -> Number {
        Number { slot, bits, alignment, spare: 64usize.saturating_sub(bits) as u32, signed }
    }

    pub fn mask(&self) -> u64 {
        u64::MAX >> self.spare
    }

    /// Takes the number from the low bits of `word`.
    #[inline(always)]
    fn value(&self, word: u64) -> u64 {
        let high = word << self.spare;
        if self.signed { (high as i64 >> self.spare) as u64 } else { high >> self.spare }
    }
}

#[derive(Clone, Copy)]
pub enum Count {
    Fixed(u64),
    /// The count is the value in this slot.
    In(usize),
}

/// A step of decoding. One that reads bytes leaves their start in the high half of its slot, and their length in
/// the low half.
#[repr(u8)]
pub enum Step {
    Align(usize),
    /// A little-endian number that never spans more than eight bytes.
    Word(Number),
    Bits {
        number: Number,
        big_endian: bool,
    },
    VariableNumber {
        slot: usize,
        signed: bool,
    },
    /// Sets the clock's low bits to the last timestamp. If they go back, they have wrapped around.
    Tick {
        mask: u64,
    },
    Text {
        slot: usize,
    },
    /// An array of numbers with no padding between them.
    Packed {
        slot: usize,
        alignment: usize,
        count: Count,
        bits: u64,
    },
    Repeat {
        count: Count,
        each: Box<[Step]>,
    },
    Choose {
        slot: usize,
        signed: bool,
        arms: Box<[(Values, Rc<[Step]>)]>,
    },
}

impl Step {
    pub fn number(number: Number, big_endian: bool) -> Step {
        let fits = number.bits <= if number.alignment >= 8 { 64 } else { 57 };
        if fits && !big_endian { Step::Word(number) } else { Step::Bits { number, big_endian } }
    }
}

#[inline(always)]
fn aligned(position: usize, alignment: usize) -> usize {
    (position + alignment - 1) & !(alignment - 1)
}

/// The values of the fields that were read last.
pub struct Decoder {
    slots: Box<[u64]>,
    pub clock: u64,
    /// Below 0, nothing is decoded any more.
    spare_steps: i64,
}

impl Decoder {
    pub fn new(slots: usize) -> Decoder {
        Decoder { slots: vec![0; slots].into(), clock: 0, spare_steps: 0 }
    }

    /// Allows the work that this many more bytes can need.
    pub fn allow(&mut self, bytes: u64) {
        let steps = i64::from(u32::try_from(bytes).unwrap_or(u32::MAX)) * STEPS_PER_BYTE;
        self.spare_steps = self.spare_steps.saturating_add(steps);
    }

    /// 0 for a field that has never been read.
    #[inline(always)]
    pub fn get(&self, field: Field) -> u64 {
        self.slots[field as usize]
    }

    /// The content of a string or an array, which was decoded from `bytes`.
    #[inline(always)]
    pub fn bytes<'a>(&self, field: Field, bytes: &'a [u8]) -> &'a [u8] {
        let (start, len) = ((self.get(field) >> 32) as usize, self.get(field) as u32 as usize);
        bytes.get(start..start + len).unwrap_or_default()
    }

    #[inline(always)]
    fn count(&self, count: Count) -> u64 {
        match count {
            Count::Fixed(count) => count,
            Count::In(slot) => self.slots[slot],
        }
    }

    /// Returns the position after the steps, which may be in the slack at the end of `bytes`. `None` means that
    /// the bytes end too early, or make no sense.
    #[inline(always)]
    pub fn run(&mut self, steps: &[Step], bytes: &[u8], mut position: usize) -> Option<usize> {
        if self.spare_steps < 0 {
            return None;
        }
        self.spare_steps -= steps.len() as i64;
        for step in steps {
            match step {
                Step::Word(number) => {
                    position = aligned(position, number.alignment);
                    let word = u64::from_le_bytes(*bytes.get(position / 8..)?.first_chunk()?);
                    self.slots[number.slot] = number.value(word >> (position % 8));
                    position += number.bits;
                }
                Step::Tick { mask } => {
                    let low = self.get(Field::Timestamp) & mask;
                    let wrap = if low < self.clock & mask { mask.wrapping_add(1) } else { 0 };
                    self.clock = (self.clock & !mask | low).wrapping_add(wrap);
                }
                &Step::Packed { slot, alignment, count, bits } => {
                    position = aligned(position, alignment);
                    let bits =
                        self.count(count).checked_mul(bits).filter(|bits| bits / 8 < bytes.len() as u64)?;
                    self.slots[slot] = (position as u64 / 8) << 32 | (bits / 8);
                    position += bits as usize;
                }
                Step::Align(alignment) => position = aligned(position, *alignment),
                _ => position = self.run_rare(step, bytes, position)?,
            }
        }
        Some(position)
    }

    #[inline(never)]
    fn run_rare(&mut self, step: &Step, bytes: &[u8], mut position: usize) -> Option<usize> {
        match step {
            Step::Choose { slot, signed, arms } => {
                let value = self.slots[*slot];
                let value = if *signed { i128::from(value as i64) } else { value.into() };
                self.spare_steps -= arms.len() as i64 / 16;
                self.run(&arms.iter().find(|(values, _)| values.contains(&value))?.1, bytes, position)
            }
            Step::Text { slot } => {
                let start = position.div_ceil(8);
                let len = memchr::memchr(0, bytes.get(start..)?)?;
                self.slots[*slot] = (start as u64) << 32 | len as u64;
                Some((start + len + 1) * 8)
            }
            Step::Bits { number, big_endian } => {
                position = aligned(position, number.alignment);
                let chunk = *bytes.get(position / 8..)?.first_chunk::<SLACK_BYTES>()?;
                self.slots[number.slot] = number.value(match big_endian {
                    true => (u128::from_be_bytes(chunk) << (position % 8) >> (64 + number.spare)) as u64,
                    false => (u128::from_le_bytes(chunk) >> (position % 8)) as u64,
                });
                Some(position + number.bits)
            }
            &Step::VariableNumber { slot, signed } => {
                let (start, rest) = (position.div_ceil(8), bytes.get(position.div_ceil(8)..)?);
                let digits = &rest[..=rest.iter().position(|&byte| byte < 0x80)?];
                let word = digits.iter().rfold(0, |word, &byte| word << 7 | u64::from(byte & 0x7f));
                self.slots[slot] = Number::new(slot, 7 * digits.len(), 8, signed).value(word);
                Some((start + digits.len()) * 8)
            }
            Step::Repeat { count, each } => {
                for _ in 0..self.count(*count) {
                    let before = position;
                    position = self.run(each, bytes, position).filter(|&after| after / 8 < bytes.len())?;
                    if position == before {
                        break;
                    }
                }
                Some(position)
            }
            Step::Align(_) | Step::Word(_) | Step::Tick { .. } | Step::Packed { .. } => {
                self.run(std::slice::from_ref(step), bytes, position)
            }
        }
    }
}
