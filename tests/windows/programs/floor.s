# The least that MSVC's hooks can do for a tracer: read the clock, and keep the two registers that takes.
.text
.globl _penter, _pexit
_penter:
_pexit:
    push %rax
    push %rdx
    rdtsc
    pop %rdx
    pop %rax
    ret
