"""A program with very many instances of C++ templates, as x86-64 assembly: a compiler would take hours."""

from collections.abc import Iterator

# As g++ mangles
# app::detail::CLASS<std::map<std::string, std::vector<std::pair<int, std::string>>>, NUMBER>::run,
# which takes such a map. Spelled out, that is 1,500 characters.
SYMBOL = (
    "_ZN3app6detail{length}{name}ISt3mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESt6vectorISt4pairIiS8_"
    "ESaISB_EESt4lessIS8_ESaISA_IKS8_SD_EEELi{number}EE3runERKSJ_"
)
INSTANCES_OF_A_CLASS = 100
CALLEES = 8


def function(label: str, symbol: str, line: int, callees: range) -> str:
    def hook(name: str) -> str:
        return f"lea {label}(%rip), %rdi; mov 8(%rsp), %rsi; call __cyg_profile_func_{name}@PLT"

    calls = "".join(f"call .L{callee}; " for callee in callees)
    return (
        f".type {symbol}, @function\n{symbol}: {label}: .loc 1 {line}\n"
        f"push %rax; {hook('enter')}; {calls}{hook('exit')}; pop %rax; ret\n"
    )


def assembly(count: int) -> Iterator[str]:
    """Each function is called once, and they form a tree under main."""
    yield '.section .note.GNU-stack, "", @progbits\n.text\n.file 1 "templates.cpp"\n.globl main\n'
    for number in range(count):
        name = f"Handler{number // INSTANCES_OF_A_CLASS}"
        symbol = SYMBOL.format(length=len(name), name=name, number=number)
        callees = range(number * CALLEES + 1, min((number + 1) * CALLEES + 1, count))
        yield function(f".L{number}", symbol, number + 1, callees)
    yield function(".Lmain", "main", count + 1, range(1)).replace("pop %rax;", "pop %rax; xor %eax, %eax;")
