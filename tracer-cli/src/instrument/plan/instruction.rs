//! What the planner needs to know of an instruction, whatever the CPU.

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    /// Where a direct jump or call goes; or else an address that the instruction names, or 0.
    pub operand: u64,
    pub len: u8,
    pub flow: Flow,
    /// The offset of a four-byte field that holds `operand` relative to the instruction's end, or 0.
    pub relative_field: u8,
    /// Whether a copy in a stub can do its work.
    pub is_movable: bool,
    /// Whether it may use `operand` as a value, rather than read or write what is there.
    pub takes_address: bool,
    /// Whether it stores to the first page, as assertions do that crash on purpose.
    pub always_faults: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// It does nothing, and may only be there for alignment.
    Padding,
    /// It allows indirect jumps and calls to land here.
    Marker,
    LoadsStackPointer,
    Call,
    IndirectCall,
    Return,
    Jump,
    /// A conditional jump.
    Branch,
    IndirectJump(Target),
    /// A breakpoint, which some linkers pad with.
    Trap,
    /// The instruction after it is never reached.
    Stop,
    /// It depends on where the code around it is, or changes what the hooks depend on.
    Unsupported,
    Invalid,
}

/// How an indirect jump gets its target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// From a fixed address, as a call of another module does.
    Variable,
    /// As a whole address, from somewhere else.
    Loaded,
    /// From a table of offsets, in the way that compilers translate a `switch`.
    Switch,
    /// By some other sum.
    Computed,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.len)
    }

    pub fn is_return(&self) -> bool {
        self.flow == Flow::Return
    }

    pub fn is_direct_jump(&self) -> bool {
        matches!(self.flow, Flow::Jump | Flow::Branch)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call | Flow::IndirectCall)
    }

    pub fn is_filler(&self) -> bool {
        matches!(self.flow, Flow::Padding | Flow::Trap)
    }

    pub fn falls_through(&self) -> bool {
        !matches!(self.flow, Flow::Return | Flow::Jump | Flow::IndirectJump(_))
    }
}
