# Shapes of code that cl.exe and link.exe make, and clang does not.
.intel_syntax noprefix
.text

.macro function name
    .def \name; .scl 2; .type 32; .endef
    .globl \name
\name:
.endm

# A leaf that saves its argument first, and calls the hooks through the import table.
function homed_leaf
    mov [rsp + 8], rcx
    call [rip + __imp__penter]
    call [rip + __imp__pexit]
    ret

# It exits from a part that has an entry of its own in .pdata, chained to the first.
function chained
    .seh_proc chained
    sub rsp, 40
    .seh_stackalloc 40
    .seh_endprologue
    call _penter
    .seh_startchained
    mov [rsp + 48], rbx
    .seh_savereg rbx, 48
    .seh_endprologue
    call homed_leaf
    call _pexit
    add rsp, 40
    ret
    .seh_endchained
    .seh_endproc

# A tail call with no exit hook before it.
function leaves_unsaid
    call _penter
    jmp large

function large
    .seh_proc large
    mov eax, 8200
    call __chkstk
    sub rsp, rax
    .seh_stackalloc 8200
    .seh_endprologue
    call _penter
    call _pexit
    add rsp, 8200
    ret
    .seh_endproc

# After an incremental link, a function's address is that of a jump to it.
.Lthunk:
    jmp incremental
    int3

function incremental
    .seh_proc incremental
    sub rsp, 40
    .seh_stackalloc 40
    .seh_endprologue
    lea rcx, [rip + .Lthunk]
    call __cyg_profile_func_enter
    lea rcx, [rip + .Lthunk]
    call __cyg_profile_func_exit
    add rsp, 40
    ret
    .seh_endproc

function main
    .seh_proc main
    sub rsp, 40
    .seh_stackalloc 40
    .seh_endprologue
    call _penter
    call chained
    call leaves_unsaid
    call incremental
    xor eax, eax
    call _pexit
    add rsp, 40
    ret
    .seh_endproc
