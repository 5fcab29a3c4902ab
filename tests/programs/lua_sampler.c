/* Gives Lua scripts a function that samples the C stack. */
#include "lua.h"
#include "sampler.h"

int lua_sample(lua_State *state) {
    untraced_sample();
    return lua_gettop(state);
}
