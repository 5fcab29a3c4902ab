//! The registers of x86-64, as the kernel samples them.

use iced_x86::{ConditionCode, Register};
use tracer_rt::recipe::Machine;

use crate::binary::unwinder;
use crate::binary::x86_64::exits::Exit;

pub const BREAKPOINTS: usize = 4;
/// `rax` to the flags, and `r8` to `r15`, in the numbers of asm/perf_regs.h.
pub const REGISTER_MASK: u64 = 0xff_03ff;
/// The place in a sample of each register, by its number in instructions.
const PLACES: [usize; 16] = [0, 2, 3, 1, 7, 6, 4, 5, 10, 11, 12, 13, 14, 15, 16, 17];

/// The same by its number in DWARF, where the program counter comes last.
const DWARF_PLACES: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 8];

pub struct Registers([u64; REGISTER_MASK.count_ones() as usize]);

/// A sample has neither the vector registers nor any memory.
impl Machine for &Registers {
    fn register(&self, number: u8) -> Option<u64> {
        DWARF_PLACES[..16].get(usize::from(number)).map(|&place| self.0[place])
    }
}

impl Registers {
    /// `values` are in the order of the kernel's register numbers.
    pub fn from_sample(values: impl Iterator<Item = u64>) -> Option<Registers> {
        values.collect::<Vec<_>>().try_into().ok().map(Registers)
    }

    pub fn get(&self, register: Register) -> u64 {
        self.0[PLACES[register.number() % 16]]
    }

    pub fn sp(&self) -> u64 {
        self.0[7]
    }

    pub fn pc(&self) -> u64 {
        self.0[8]
    }

    pub fn for_unwinding(&self) -> unwinder::Registers {
        unwinder::Registers(DWARF_PLACES.map(|place| Some(self.0[place])))
    }

    fn meets(&self, condition: ConditionCode) -> bool {
        use ConditionCode::{a, ae, b, be, e, g, ge, l, le, ne, no, np, ns, o, p, s};
        let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| self.0[9] >> bit & 1 != 0);
        let holds = match condition {
            o | no => overflow,
            b | ae => carry,
            e | ne => zero,
            be | a => carry || zero,
            s | ns => sign,
            p | np => parity,
            l | ge => sign != overflow,
            le | g => zero || sign != overflow,
            ConditionCode::None => true,
        };
        holds != matches!(condition, no | ae | ne | a | ns | np | ge | g)
    }

    /// Whether a thread with these registers leaves its function by `exit`.
    pub fn leaves_by(&self, exit: Exit, is_inside: impl Fn(u64) -> bool) -> bool {
        match exit {
            Exit::Return => true,
            Exit::Jump(condition) => self.meets(condition),
            Exit::JumpTo(register) => !is_inside(self.get(register)),
        }
    }
}

#[cfg(test)]
#[test]
fn conditions_are_those_of_a_comparison() {
    use ConditionCode::{a, ae, b, be, e, g, ge, l, le, ne};
    for (x, y) in [(1i8, 2i8), (2, 1), (3, 3), (-1, 1), (1, -1), (-128, 1), (127, -1)] {
        let (difference, overflow) = x.overflowing_sub(y);
        let mut registers = Registers([0; 18]);
        let flags = [((x as u8) < y as u8, 0), (difference == 0, 6), (difference < 0, 7), (overflow, 11)];
        registers.0[9] = flags.into_iter().map(|(is_set, bit)| u64::from(is_set) << bit).sum();
        assert_eq!(
            [l, le, g, ge, e, ne].map(|it| registers.meets(it)),
            [x < y, x <= y, x > y, x >= y, x == y, x != y]
        );
        let (x, y) = (x as u8, y as u8);
        assert_eq!([b, be, a, ae].map(|it| registers.meets(it)), [x < y, x <= y, x > y, x >= y]);
    }
}
