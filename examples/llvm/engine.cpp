// All that the tracer needs of a host is the two calls of tracer::attach below: one for each family of engines.
#include "engine.h"

#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/ExecutionEngine/MCJIT.h>
#include <llvm/ExecutionEngine/SectionMemoryManager.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>

#include <tracer_llvm.h>

using namespace llvm;

struct Engine {
    bool attach;
    // Null for MCJIT, which cannot free a module and so gets an engine for each.
    std::unique_ptr<orc::LLJIT> orc;
};

struct Code {
    Engine *engine;
    orc::ResourceTrackerSP tracker;
    std::unique_ptr<LLVMContext> context;
    std::unique_ptr<ExecutionEngine> mcjit;
};

template <class Result> static auto check(Result result) { return ExitOnError("error: ")(std::move(result)); }

static void fail(const Twine &message) { check<Error>(createStringError(inconvertibleErrorCode(), message)); }

Engine *engine_create(const char *kind, int attach) {
    InitializeNativeTarget();
    InitializeNativeTargetAsmPrinter();
    if (StringRef(kind) == "mcjit") return new Engine{attach != 0, nullptr};

    orc::LLJITBuilder builder;
    if (StringRef(kind) == "rtdyld") {
        builder.setObjectLinkingLayerCreator([](orc::ExecutionSession &session, const Triple &) {
            auto memory = [] { return std::make_unique<SectionMemoryManager>(); };
            return std::make_unique<orc::RTDyldObjectLinkingLayer>(session, memory);
        });
    } else if (StringRef(kind) != "jitlink") {
        fail("the engines are jitlink, rtdyld and mcjit");
    }
    auto jit = check(builder.create());
    if (attach) tracer::attach(*jit);
    return new Engine{attach != 0, std::move(jit)};
}

void engine_destroy(Engine *engine) { delete engine; }

Code *engine_compile(Engine *engine, const char *ir, const char *passes) {
    auto context = std::make_unique<LLVMContext>();
    SMDiagnostic problem;
    std::unique_ptr<Module> module = parseAssemblyString(ir, problem, *context);
    if (!module) fail(problem.getMessage());
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    check(unwrap(LLVMRunPasses(wrap(module.get()), passes, nullptr, options)));
    LLVMDisposePassBuilderOptions(options);

    if (engine->orc) {
        orc::ResourceTrackerSP tracker = engine->orc->getMainJITDylib().createResourceTracker();
        check(engine->orc->addIRModule(tracker, orc::ThreadSafeModule(std::move(module), std::move(context))));
        return new Code{engine, std::move(tracker), nullptr, nullptr};
    }
    std::string error;
    std::unique_ptr<ExecutionEngine> mcjit(EngineBuilder(std::move(module)).setErrorStr(&error).create());
    if (!mcjit) fail(error);
    if (engine->attach) tracer::attach(*mcjit);
    return new Code{engine, nullptr, std::move(context), std::move(mcjit)};
}

void *engine_find(Code *code, const char *function) {
    if (code->mcjit) return orc::ExecutorAddr(code->mcjit->getFunctionAddress(function)).toPtr<void *>();
    return check(code->engine->orc->lookup(function)).toPtr<void *>();
}

void engine_free(Code *code) {
    if (code->tracker) check(code->tracker->remove());
    delete code;
}
