//! Each test is a function in assembly, with the owner that each of its sites must get: `a`, `b` or `?` for none.

use std::io::Write;
use std::process::Command;

use object::{Object, ObjectSymbol};
use proptest::prelude::*;

use crate::binary::sites::{Owner, Site, find};
use crate::binary::{Image, ObjectFile, Search};
use crate::trace::testing::seeded;

const PRELUDE: &str = r"
    .intel_syntax noprefix
    .macro hook; call __cyg_profile_func_exit@PLT; .endm
    .macro function name; .type \name, @function; \name: .cfi_startproc; .endm
    function a; ret; .cfi_endproc
    function b; ret; .cfi_endproc
    function dies; call abort@PLT; .cfi_endproc
    function host
";

fn assemble(body: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("code.s"), format!("{PRELUDE}{body}\n.cfi_endproc\n")).unwrap();
    let arguments = ["-shared", "-nostdlib", "-Wl,-z,noexecstack", "code.s", "-o", "code.so"];
    assert!(Command::new("gcc").args(arguments).current_dir(&folder).status().unwrap().success());
    std::fs::read(folder.path().join("code.so")).unwrap()
}

fn image_of(bytes: &[u8]) -> Option<Image> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let file = ObjectFile::map(&file, "code.so".as_ref()).ok()?;
    let module = file.module();
    Some(Image::new(file, &module, &Search::default()))
}

#[track_caller]
fn check(expected: &str, body: &str) {
    let bytes = assemble(body);
    let file = object::File::parse(&*bytes).unwrap();
    let name = |site: Site| match site.owner {
        Some(Owner::Address(address)) => {
            file.symbols().find(|it| it.address() == address).unwrap().name().unwrap()
        }
        Some(Owner::Slot(_)) => "slot",
        None => "?",
    };
    assert_eq!(
        find(&image_of(&bytes).unwrap()).unwrap().into_iter().map(name).collect::<Vec<_>>().join(" "),
        expected,
        "{body}"
    );
}

#[test]
fn a_constant_is_followed_through_registers_slots_and_loops() {
    check("a a", "lea rbx, [rip+a]; 1: mov rdi, rbx; hook; dec r12; jnz 1b; mov rdi, rbx; hook; ret");
    check(
        "a",
        "sub rsp, 24; lea rax, [rip+a]; mov [rsp+8], rax; push rax; call b; mov rdi, [rsp+16]; hook; ret",
    );
    check(
        "a",
        "push rbp; mov rbp, rsp; lea rax, [rip+a]; mov [rbp-8], rax; sub rsp, rsi; mov [rsp], rsi; mov rdi, [rbp-8]; hook; leave; ret",
    );
    check(
        "a",
        "push rbp; mov rbp, rsp; and rsp, -64; lea rax, [rip+a]; mov [rsp], rax; mov [rbp-8], rsi; mov rdi, [rsp]; hook; ret",
    );
    check("slot", "mov rdi, [rip+elsewhere@GOTPCREL]; jmp __cyg_profile_func_exit@PLT");
}

#[test]
fn a_site_that_two_functions_share_has_no_owner() {
    check("?", "lea rdi, [rip+a]; test esi, esi; jz 1f; lea rdi, [rip+b]; 1: hook; ret");
    check("?", "lea rbx, [rip+a]; 1: mov rdi, rbx; hook; lea rbx, [rip+b]; jmp 1b");
    check("?", "lea rdi, [rip+a]; lea rax, [rip+b]; cmovne rdi, rax; hook; ret");
    check("?", "lea rdi, [rip+a]; lea rax, [rip+b]; cmovl rdi, rax; hook; ret");
}

#[test]
fn whatever_may_change_the_argument_does() {
    for change in
        ["call b", "xchg rdi, rsi", "rep stosb", "mov dil, 1", "add rdi, 1", "pop rdi", "movq rdi, xmm0"]
    {
        check("?", &format!("lea rdi, [rip+a]; {change}; hook; ret"));
    }
    for change in ["movups [rsp], xmm0", "mov byte ptr [rsp+15], 0", "lea rcx, [rsp+4]; add [rcx+4], rsi"] {
        check(
            "?",
            &format!(
                "sub rsp, 24; lea rax, [rip+a]; mov [rsp+8], rax; {change}; mov rdi, [rsp+8]; hook; ret"
            ),
        );
    }
    check("?", "mov rdi, [rip+1f]; hook; ret; .data; 1: .quad a; .text");
}

#[test]
fn a_case_that_is_also_fallen_into_is_reached_by_its_table() {
    let switch = "lea rdx, [rip+9f]; movsxd rax, dword ptr [rdx+rsi*4]; add rax, rdx; jmp rax
        1: mov rdi, rbx; hook; lea rbx, [rip+b]; 2: mov rdi, rbx; hook; ret
        .section .rodata; 9: .long 1b-9b, 2b-9b; .text";
    check("a ?", &format!("lea rbx, [rip+a]; {switch}"));
    let computed_goto =
        "lea rbx, [rip+a]; jmp [rsi]; 1: mov rdi, rbx; hook; lea rbx, [rip+b]; 2: mov rdi, rbx; hook; ret
        .data; .balign 8; .quad 1b, 2b; .text";
    check("a ?", computed_goto);
    check(
        "?",
        "lea rbx, [rip+a]; lea rax, [rip+1f]; add rax, rsi; jmp rax; 1: lea rbx, [rip+b]; mov rdi, rbx; hook; ret",
    );
}

#[test]
fn an_exception_reaches_its_landing_pad() {
    let with_pad = |before_pad: &str| {
        format!(
            ".cfi_personality 0x1b, b; .cfi_lsda 0x1b, .Ltable
            lea rbx, [rip+a]; 1: call b; 2: lea rbx, [rip+b]; {before_pad}; 3: mov rdi, rbx; hook; ret
            .section .gcc_except_table, \"a\"; .Ltable: .byte 0xff, 0xff, 1, 4; .uleb128 1b-host, 2b-1b, 3b-host, 0; .text"
        )
    };
    check("a", &with_pad("ret"));
    check("a", &with_pad("call dies"));
    check("?", &with_pad("call may_not_return@PLT"));
}

#[test]
fn a_cold_part_is_one_with_its_function() {
    let cold = |change: &str| {
        format!(
            "lea rbx, [rip+a]; jz cold; .Lback: mov rdi, rbx; hook; ret; .cfi_endproc; function cold; {change}; jmp .Lback"
        )
    };
    check("a", &cold("nop"));
    check("?", &cold("lea rbx, [rip+b]"));
}

#[test]
fn code_that_is_not_understood_proves_nothing() {
    check("?", "lea rdi, [rip+a]; jz 1f+1; 1: mov eax, 1; hook; ret");
    check("?", "lea rdi, [rip+a]; 1: hook; ret; nop; lea rdi, [rip+b]; jmp 1b");
}

#[test]
fn damage_to_a_file_causes_no_panic() {
    let bytes = assemble(
        ".cfi_personality 0x1b, b; .cfi_lsda 0x1b, .Ltable; sub rsp, 24; lea rbx, [rip+a]; mov [rsp], rbx
        lea rdx, [rip+9f]; movsxd rax, dword ptr [rdx+rsi*4]; add rax, rdx; jmp rax; 1: mov rdi, [rsp]; hook; 2: jz 1b; ret
        .section .rodata; 9: .long 1b-9b, 2b-9b; .Ltable: .byte 0xff, 0xff, 1, 4; .uleb128 1b-host, 2b-1b, 2b-host, 0; .text",
    );
    let used: Vec<_> = (0..bytes.len())
        .filter(|&index| bytes[index.saturating_sub(7)..=index].iter().any(|&byte| byte != 0))
        .collect();
    proptest!(seeded(), |(damage in prop::collection::vec((prop::sample::select(used), any::<u8>()), 1..40))| {
        let mut bytes = bytes.clone();
        damage.into_iter().for_each(|(index, byte)| bytes[index] = byte);
        if let Some(image) = image_of(&bytes) {
            prop_assert!(find(&image).unwrap_or_default().is_sorted_by_key(|site| site.address));
        }
    });
}
