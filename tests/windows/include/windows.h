/* The little of the Windows SDK that the test programs use. */
#pragma once

typedef void *HANDLE;
typedef unsigned long DWORD;
#define INFINITE 0xffffffff
#define GetExceptionCode _exception_code
unsigned long _exception_code(void);

#define IMPORT __declspec(dllimport)
IMPORT HANDLE CreateThread(void *, unsigned long long stack, DWORD (*start)(void *), void *argument, DWORD, DWORD *);
IMPORT void ExitThread(DWORD status);
IMPORT DWORD WaitForSingleObject(HANDLE object, DWORD ms);
IMPORT int CloseHandle(HANDLE object);
IMPORT long SetThreadDescription(HANDLE thread, const unsigned short *name);
IMPORT HANDLE GetCurrentThread(void);
IMPORT HANDLE GetCurrentProcess(void);
IMPORT int TerminateProcess(HANDLE process, unsigned status);
IMPORT void Sleep(DWORD ms);
IMPORT DWORD GetLastError(void);
IMPORT void SetLastError(DWORD error);
IMPORT void *LoadLibraryA(const char *name);
IMPORT void *GetModuleHandleA(const char *name);
IMPORT void *GetProcAddress(void *module, const char *name);
IMPORT int FreeLibrary(void *module);
IMPORT int VirtualProtect(void *address, unsigned long long size, DWORD protection, DWORD *old);
IMPORT void RaiseException(DWORD code, DWORD flags, DWORD count, const void *parameters);
IMPORT void RtlUnwind(void *frame, void *address, void *exception, void *result);
IMPORT void *SetUnhandledExceptionFilter(long (*filter)(void *));
IMPORT void *ConvertThreadToFiber(void *argument);
IMPORT void *CreateFiber(unsigned long long stack, void (*start)(void *), void *argument);
IMPORT void SwitchToFiber(void *fiber);
IMPORT void DeleteFiber(void *fiber);
