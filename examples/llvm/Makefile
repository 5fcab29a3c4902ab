# Builds both examples in the current folder. They need LLVM 19 with its headers (Debian: llvm-19-dev).
#
#     make -f examples/llvm/Makefile [CLI=path/to/tracer-cli] [LLVM_CONFIG=llvm-config]
VPATH := $(dir $(lastword $(MAKEFILE_LIST)))
CLI ?= tracer-cli
LLVM_CONFIG ?= llvm-config-19
LLVM_BIN := $(shell $(LLVM_CONFIG) --bindir)
SHIM := $(shell $(CLI) shim)

CPPFLAGS += -I$(shell $(CLI) shim --include-dir) -isystem $(shell $(LLVM_CONFIG) --includedir)
CFLAGS ?= -O2 -g -Wall -Wextra
CXXFLAGS ?= -Wall -Wextra
LDLIBS += $(shell $(LLVM_CONFIG) --ldflags --libs)

all: service collector

service: service.o engine.o
	$(CXX) -o $@ $^ $(LDLIBS)

# JIT code finds allocate_node among the exported symbols.
collector: collector.o trees.o engine.o $(SHIM)
	$(CXX) -o $@ $^ -rdynamic $(LDLIBS)

service.o collector.o engine.o: engine.h

engine.o: engine.cpp
	$(CXX) -std=c++17 $(CPPFLAGS) $(CXXFLAGS) -c $< -o $@

# The section holds addresses but is read-only, which a position-independent program cannot have.
trees.o: trees.ll
	$(LLVM_BIN)/opt -passes=rewrite-statepoints-for-gc $< -o trees.bc
	$(LLVM_BIN)/llc -O2 -relocation-model=pic -filetype=obj trees.bc -o $@
	objcopy --set-section-flags .llvm_stackmaps=alloc,load,contents,data $@
