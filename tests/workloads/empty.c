/* Hooks that do nothing. Build with -O2 -shared -fPIC and preload it. */
void __cyg_profile_func_enter(void *function, void *site) { (void)function, (void)site; }
void __cyg_profile_func_exit(void *function, void *site) { (void)function, (void)site; }
