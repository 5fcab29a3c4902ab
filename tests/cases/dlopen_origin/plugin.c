void run(void (*callback)(void)) { callback(); }
