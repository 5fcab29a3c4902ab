/* A small C face on LLVM's JIT engines, shared by the examples. Errors end the program. */
#ifndef ENGINE_H
#define ENGINE_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Engine Engine;
typedef struct Code Code;

/* `kind` is "jitlink", "rtdyld" or "mcjit". Unless `attach` is set, it tells the tracer nothing. */
Engine *engine_create(const char *kind, int attach);
void engine_destroy(Engine *engine);

/* `passes` is a pipeline as `opt -passes` takes it. */
Code *engine_compile(Engine *engine, const char *ir, const char *passes);
void *engine_find(Code *code, const char *function);
void engine_free(Code *code);

#ifdef __cplusplus
}
#endif

#endif
