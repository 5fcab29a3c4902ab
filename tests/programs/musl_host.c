/* Calls a plugin on another thread than the one that loaded it, and registers thread_local destructors as libc++ and
 * Rust do where they find this function. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

__attribute__((weak)) int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *module);

void say(void *text) { puts(text); }

void *worker(void *plugin) {
    __cxa_thread_atexit_impl(say, "first", NULL);
    __cxa_thread_atexit_impl(say, "second", NULL);
    ((void (*)(void))dlsym(plugin, "a_run"))();
    return NULL;
}

int main(void) {
    pthread_t thread;
    __cxa_thread_atexit_impl(say, "main", NULL);
    pthread_create(&thread, NULL, worker, dlopen("./plugin.so", RTLD_NOW));
    return pthread_join(thread, NULL);
}
