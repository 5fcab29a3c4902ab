/* A service with no hooks, whose two workers are running when it loads plugin.dll. One of them then crashes.
 *
 * usage: service KEY, where KEY is its own under HKEY_LOCAL_MACHINE. It writes the access list with which the trace's
 * folder is made to the file that ACCESS_LIST names. */
#include <windows.h>

#include <sddl.h>
#include <stdio.h>
#include <string.h>

static HANDLE loaded;
static void (*run)(void);
static unsigned char displaced[12];

static void overwrite(void *code, const void *bytes) {
    DWORD old;
    VirtualProtect(code, sizeof displaced, PAGE_EXECUTE_READWRITE, &old);
    memcpy(code, bytes, sizeof displaced);
    VirtualProtect(code, sizeof displaced, old, &old);
}

static void *folder_maker(void) { return GetProcAddress(GetModuleHandleA("kernel32"), "CreateDirectoryW"); }

/* Wine turns an access list into Unix permissions, so it can only be seen on its way in. */
static BOOL WINAPI note_access_list(const wchar_t *path, SECURITY_ATTRIBUTES *security) {
    char *text;
    ConvertSecurityDescriptorToStringSecurityDescriptorA(security->lpSecurityDescriptor, SDDL_REVISION_1,
                                                         DACL_SECURITY_INFORMATION, &text, NULL);
    const char *name = getenv("ACCESS_LIST");
    FILE *file = name ? fopen(name, "w") : NULL;
    if (!file) return FALSE;
    fputs(text, file);
    fclose(file);
    overwrite(folder_maker(), displaced);
    return CreateDirectoryW(path, security);
}

static void watch_for_new_folder(void) {
    /* mov rax, address; jmp rax */
    unsigned char jump[sizeof displaced] = {0x48, 0xb8, [10] = 0xff, 0xe0};
    void *address = note_access_list;
    memcpy(jump + 2, &address, sizeof address);
    memcpy(displaced, folder_maker(), sizeof displaced);
    overwrite(folder_maker(), jump);
}

/* Windows does this before it starts a service, and wine does not. */
static void take_environment(const char *key) {
    static char values[4096];
    DWORD size = sizeof values;
    RegGetValueA(HKEY_LOCAL_MACHINE, key, "Environment", RRF_RT_REG_MULTI_SZ, NULL, values, &size);
    for (char *value = values; *value; value += strlen(value) + 1) _putenv(value);
}

static DWORD WINAPI work(void *first) {
    WaitForSingleObject(first ? first : loaded, INFINITE);
    run();
    if (first) *(volatile int *)0x10 = 1;
    return 0;
}

static void WINAPI ignore(DWORD control) { (void)control; }

static void WINAPI serve(DWORD count, char **arguments) {
    (void)count;
    SERVICE_STATUS status = {.dwServiceType = SERVICE_WIN32_OWN_PROCESS, .dwCurrentState = SERVICE_RUNNING};
    SetServiceStatus(RegisterServiceCtrlHandlerA(arguments[0], ignore), &status);
    loaded = CreateEventA(NULL, TRUE, FALSE, NULL);
    CreateThread(NULL, 0, work, CreateThread(NULL, 0, work, NULL, 0, NULL), 0, NULL);
    /* A thread's own block only has room for the first 64. */
    for (int i = 0; i < 100; i++) TlsAlloc();
    watch_for_new_folder();
    run = (void (*)(void))GetProcAddress(LoadLibraryA("plugin.dll"), "run");
    SetEvent(loaded);
    Sleep(INFINITE);
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    take_environment(arguments[1]);
    return !StartServiceCtrlDispatcherA((SERVICE_TABLE_ENTRYA[]){{"", serve}, {NULL, NULL}});
}
