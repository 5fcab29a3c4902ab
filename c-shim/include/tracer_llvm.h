/* Tells the tracer the names and stack maps of code that LLVM compiles for this process. For C++17.
 *
 *     tracer::attach(*jit);   // an LLJIT, an ExecutionEngine, or an ORC object layer
 *
 * Do it before the first module is added. As with tracer.h there is nothing to link, and without the shim
 * nothing is attached.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef TRACER_LLVM_H
#define TRACER_LLVM_H

#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/ExecutionEngine.h>
#include <llvm/ExecutionEngine/JITEventListener.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h>
#include <llvm/Object/SymbolSize.h>

#include "tracer.h"

namespace tracer {
namespace detail {

inline bool is_loaded() {
    void (*function)();
    TRACER_FIND_(function, tracer_shim_jit_register);
    return function != nullptr;
}

inline bool is_stackmaps(llvm::StringRef section) { return section == ".llvm_stackmaps"; }

/* A function, or with no name a section of stack maps. */
struct Range {
    uint64_t address, size;
    std::string name;

    const void *start() const { return reinterpret_cast<const void *>(address); }
};

/* What has been registered, by the engine's key for it. */
class Registrations {
  public:
    void add(uint64_t key, std::vector<Range> ranges) {
        for (Range &range : ranges) {
            if (range.name.empty())
                tracer_jit_register_stackmaps(range.start(), range.size);
            else
                tracer_jit_register(range.start(), range.size, range.name.c_str());
            std::string().swap(range.name);
        }
        keep(key, std::move(ranges));
    }

    void remove(uint64_t key) {
        for (const Range &range : take(key)) tracer_jit_unregister(range.start(), range.size);
    }

    void keep(uint64_t key, std::vector<Range> ranges) {
        std::lock_guard<std::mutex> lock(mutex_);
        std::move(ranges.begin(), ranges.end(), std::back_inserter(ranges_[key]));
    }

    std::vector<Range> take(uint64_t key) {
        std::lock_guard<std::mutex> lock(mutex_);
        auto entry = ranges_.extract(key);
        return entry ? std::move(entry.mapped()) : std::vector<Range>();
    }

  private:
    std::mutex mutex_;
    std::map<uint64_t, std::vector<Range>> ranges_;
};

template <class T> T or_else(llvm::Expected<T> result, T otherwise) {
    if (result) return *result;
    llvm::consumeError(result.takeError());
    return otherwise;
}

} // namespace detail

/* For MCJIT and for ORC on RuntimeDyld. One serves all engines. */
class JITEventListener final : public llvm::JITEventListener {
  public:
    /* It is never destroyed, since an engine may be destroyed later still. */
    static JITEventListener &instance() {
        static JITEventListener *listener = new JITEventListener;
        return *listener;
    }

    void notifyObjectLoaded(ObjectKey key, const llvm::object::ObjectFile &object,
                            const llvm::RuntimeDyld::LoadedObjectInfo &loaded) override {
        using llvm::object::SymbolRef;
        std::vector<detail::Range> ranges;
        for (const auto &[symbol, size] : llvm::object::computeSymbolSizes(object)) {
            auto section = detail::or_else(symbol.getSection(), object.section_end());
            auto name = detail::or_else(symbol.getName(), llvm::StringRef());
            bool is_function = detail::or_else(symbol.getType(), SymbolRef::ST_Unknown) == SymbolRef::ST_Function;
            if (!is_function || section == object.section_end() || name.empty() || size == 0) continue;
            uint64_t offset = detail::or_else(symbol.getAddress(), uint64_t()) - section->getAddress();
            if (uint64_t start = loaded.getSectionLoadAddress(*section))
                ranges.push_back({start + offset, size, name.str()});
        }
        for (const llvm::object::SectionRef &section : object.sections()) {
            if (!detail::is_stackmaps(detail::or_else(section.getName(), llvm::StringRef()))) continue;
            if (uint64_t start = loaded.getSectionLoadAddress(section)) ranges.push_back({start, section.getSize(), {}});
        }
        registrations_.add(key, std::move(ranges));
    }

    void notifyFreeingObject(ObjectKey key) override { registrations_.remove(key); }

  private:
    detail::Registrations registrations_;
};

/* For ORC on JITLink. */
class JITLinkPlugin final : public llvm::orc::ObjectLinkingLayer::Plugin {
    using Graph = llvm::jitlink::LinkGraph;
    using Responsibility = llvm::orc::MaterializationResponsibility;
    using ResourceKey = llvm::orc::ResourceKey;

  public:
    void modifyPassConfig(Responsibility &work, Graph &, llvm::jitlink::PassConfiguration &passes) override {
        auto functions = std::make_shared<std::vector<Function>>();
        passes.PrePrunePasses.push_back([functions](Graph &graph) {
            *functions = functions_of(graph);
            keep_stackmaps(graph);
            return llvm::Error::success();
        });
        passes.PostFixupPasses.push_back([this, functions, key = key_of(work)](Graph &graph) {
            linked_.keep(key, ranges_of(graph, *functions));
            return llvm::Error::success();
        });
    }

    llvm::Error notifyEmitted(Responsibility &work) override {
        auto ranges = linked_.take(key_of(work));
        return work.withResourceKeyDo([&](ResourceKey key) { emitted_.add(key, std::move(ranges)); });
    }

    llvm::Error notifyFailed(Responsibility &work) override {
        linked_.take(key_of(work));
        return llvm::Error::success();
    }

#if LLVM_VERSION_MAJOR >= 16
#define TRACER_DYLIB_ llvm::orc::JITDylib &,
#else
#define TRACER_DYLIB_
#endif
    llvm::Error notifyRemovingResources(TRACER_DYLIB_ ResourceKey key) override {
        emitted_.remove(key);
        return llvm::Error::success();
    }

    void notifyTransferringResources(TRACER_DYLIB_ ResourceKey to, ResourceKey from) override {
        emitted_.keep(to, emitted_.take(from));
    }
#undef TRACER_DYLIB_

  private:
    struct Function {
        const llvm::jitlink::Block *block;
        /* The address counts from the start of the block. */
        detail::Range range;
    };

    static uint64_t key_of(Responsibility &work) { return reinterpret_cast<uintptr_t>(&work); }

    /* Pruning drops the symbols of static functions, and keeps their code. Marking them live would keep dead code too. */
    static std::vector<Function> functions_of(Graph &graph) {
        std::vector<Function> functions;
        for (const llvm::jitlink::Symbol *symbol : graph.defined_symbols()) {
            if (!symbol->hasName() || !symbol->isCallable() || symbol->getSize() == 0) continue;
#if LLVM_VERSION_MAJOR >= 20
            llvm::StringRef name = *symbol->getName();
#else
            llvm::StringRef name = symbol->getName();
#endif
            functions.push_back({&symbol->getBlock(), {symbol->getOffset(), symbol->getSize(), name.str()}});
        }
        return functions;
    }

    /* Nothing refers to the section, so it would be pruned. */
    static void keep_stackmaps(Graph &graph) {
        for (llvm::jitlink::Section &section : graph.sections()) {
            if (!detail::is_stackmaps(section.getName())) continue;
            for (llvm::jitlink::Block *block : section.blocks())
                graph.addAnonymousSymbol(*block, 0, block->getSize(), /*IsCallable=*/false, /*IsLive=*/true);
        }
    }

    static std::vector<detail::Range> ranges_of(Graph &graph, const std::vector<Function> &functions) {
        const std::set<const llvm::jitlink::Block *> kept(graph.blocks().begin(), graph.blocks().end());
        std::vector<detail::Range> ranges;
        for (const auto &[block, range] : functions) {
            if (kept.count(block)) ranges.push_back({block->getAddress().getValue() + range.address, range.size, range.name});
        }
        for (const llvm::jitlink::Block *block : kept) {
            if (detail::is_stackmaps(block->getSection().getName()))
                ranges.push_back({block->getAddress().getValue(), block->getSize(), {}});
        }
        return ranges;
    }

    detail::Registrations linked_, emitted_;
};

inline void attach(llvm::ExecutionEngine &engine) {
    if (detail::is_loaded()) engine.RegisterJITEventListener(&JITEventListener::instance());
}

inline void attach(llvm::orc::RTDyldObjectLinkingLayer &layer) {
    if (detail::is_loaded()) layer.registerJITEventListener(JITEventListener::instance());
}

inline void attach(llvm::orc::ObjectLinkingLayer &layer) {
    if (detail::is_loaded()) layer.addPlugin(std::make_unique<JITLinkPlugin>());
}

/* Returns false if the JIT has an object layer of your own making. */
inline bool attach(llvm::orc::LLJIT &jit) {
    auto *jitlink = llvm::dyn_cast<llvm::orc::ObjectLinkingLayer>(&jit.getObjLinkingLayer());
    auto *runtime_dyld = llvm::dyn_cast<llvm::orc::RTDyldObjectLinkingLayer>(&jit.getObjLinkingLayer());
    if (jitlink) attach(*jitlink);
    if (runtime_dyld) attach(*runtime_dyld);
    return jitlink || runtime_dyld;
}

} // namespace tracer

#endif
