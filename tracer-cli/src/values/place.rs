//! Where a value is, and the steps that fetch it from there.

use tracer_rt::recipe::Step;

use crate::binary::types::{Home, Member, Piece, Variable};

#[derive(Clone)]
pub enum Place {
    /// At this offset within a variable.
    InPieces(Vec<Piece>, u64),
    /// In memory, at the address that the steps give.
    At(Vec<Step>),
    /// It is what the steps give.
    Word(Vec<Step>),
    Unknown,
}

/// The steps that add `offset` to what `steps` give.
pub fn plus(steps: &[Step], offset: i64) -> Option<Vec<Step>> {
    let more = [Step::Constant(offset), Step::Add];
    (offset.unsigned_abs() <= Step::MAX_CONSTANT as u64)
        .then(|| [steps, if offset == 0 { &[] } else { &more }].concat())
}

pub fn then(mut steps: Vec<Step>, more: &[Step]) -> Vec<Step> {
    steps.extend(more);
    steps
}

impl Place {
    pub fn of(variable: &Variable) -> Place {
        if variable.pieces.is_empty() { Place::Unknown } else { Place::InPieces(variable.pieces.clone(), 0) }
    }

    /// The place of a part of the value.
    pub fn plus(&self, offset: u64) -> Place {
        let moved = match self {
            Place::InPieces(pieces, start) => {
                start.checked_add(offset).map(|at| Place::InPieces(pieces.clone(), at))
            }
            Place::At(steps) => {
                i64::try_from(offset).ok().and_then(|offset| plus(steps, offset)).map(Place::At)
            }
            Place::Word(_) | Place::Unknown => (offset == 0).then(|| self.clone()),
        };
        moved.unwrap_or(Place::Unknown)
    }

    pub fn of_member(&self, member: &Member, is_signed: bool) -> Place {
        let place = self.plus(member.offset);
        let Some((first, width)) = member.bits else { return place };
        let bytes = (u64::from(first) + u64::from(width)).div_ceil(8);
        let extend = if is_signed { Step::SignExtend(width) } else { Step::ZeroExtend(width) };
        match place.word(bytes).filter(|_| width > 0) {
            Some(steps) => Place::Word(then(steps, &[Step::ShiftRight(first), extend])),
            None => Place::Unknown,
        }
    }

    /// The piece that has all of the next `bytes`, and their offset in it.
    fn piece(&self, bytes: u64) -> Option<(Home, u64)> {
        let Place::InPieces(pieces, offset) = self else { return None };
        pieces.iter().find_map(|piece| {
            let within = offset.checked_sub(piece.offset)?;
            (within.checked_add(bytes)? <= piece.bytes).then_some((piece.home, within))
        })
    }

    /// The steps for its address, if the next `bytes` are in memory.
    pub fn address(&self, bytes: u64) -> Option<Vec<Step>> {
        if let Place::At(steps) = self {
            return Some(steps.clone());
        }
        let (home, within) = self.piece(bytes)?;
        let start = match home {
            Home::Memory(register, offset) => plus(&[Step::Register(register)], offset)?,
            Home::Indirect(register, offset) => {
                then(plus(&[Step::Register(register)], offset)?, &[Step::Load(8)])
            }
            Home::BehindFirstArgument => vec![Step::Recall(0)],
            Home::Register(_) | Home::Constant(_) => return None,
        };
        plus(&start, within.try_into().ok()?)
    }

    /// The steps for a word whose low `bytes` are the value. Its other bytes can be anything.
    pub fn word(&self, bytes: u64) -> Option<Vec<Step>> {
        if !(1..=8).contains(&bytes) {
            return None;
        }
        if let Some(address) = self.address(bytes) {
            return Some(then(address, &[Step::Load(bytes as u8)]));
        }
        match (self, self.piece(bytes).filter(|(_, within)| within + bytes <= 8)) {
            (Place::Word(steps), _) => Some(steps.clone()),
            (_, Some((Home::Register(register), 0))) => Some(vec![Step::Register(register)]),
            (_, Some((Home::Register(register), within))) => {
                Some(vec![Step::Register(register), Step::ShiftRight(8 * within as u8)])
            }
            (_, Some((Home::Constant(value), 0))) if value.unsigned_abs() <= Step::MAX_CONSTANT as u64 => {
                Some(vec![Step::Constant(value)])
            }
            _ => None,
        }
    }

    /// The place that the pointer here points to.
    pub fn pointed_to(&self) -> Place {
        self.word(8).map_or(Place::Unknown, |steps| Place::At(then(steps, &[Step::CheckPointer])))
    }
}
