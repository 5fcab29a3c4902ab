/* Runs a script in stock Lua. Usage: lua SCRIPT [ARGUMENTS]
 * If the program is linked with a function named lua_sample, scripts can call that as sample(). */
#include <stdio.h>

#include "lauxlib.h"
#include "lualib.h"

__attribute__((weak)) int lua_sample(lua_State *state);

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    lua_State *state = luaL_newstate();
    luaL_openlibs(state);
    if (lua_sample) lua_register(state, "sample", lua_sample);
    lua_newtable(state);
    for (int i = 2; i < argc; i++) {
        lua_pushstring(state, argv[i]);
        lua_rawseti(state, -2, i - 1);
    }
    lua_setglobal(state, "arg");
    int failed = luaL_dofile(state, argv[1]);
    if (failed) fprintf(stderr, "%s\n", lua_tostring(state, -1));
    lua_close(state);
    return failed;
}
