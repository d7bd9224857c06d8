// What the stand-in driver offers the other stand-ins, beyond CUDA's own functions.

#pragma once

#include <cuda.h>

#include <functional>

namespace standin {

// Ends the process. A real GPU would have given a wrong result, a hang or a crash.
[[noreturn]] void fault(const char *what);

// Where the host keeps a range of device memory. Any other range is a fault.
char *reach(CUdeviceptr address, size_t bytes);

// Whether cuIpcGetMemHandle would take it. It refuses what XLA allocates, and a stream's pool.
bool is_exportable(CUdeviceptr address);

void enqueue(CUstream stream, std::function<void()> work);

// Makes it a fault for this thread to wait for a stream, or to do what a recording forbids.
void forbid(bool waits, bool recording);

// Whether STANDIN_FAIL names the function. With STANDIN_TRACE it also prints the name.
bool fails(const char *function);

// The ordinal of the device that the host has chosen.
extern int chosen_device;

} // namespace standin

extern "C" {
// For hosts in Python and C. The address may also be the host's own.
char *standin_reach(const void *address, size_t bytes);
// The same for an MPI, which must be able to export a device's memory.
char *standin_export(const void *address);
// How often this thread has called a function of the driver's or of NCCL's.
int standin_calls(const char *function);
size_t standin_pinned_bytes(void);
void standin_choose_device(int ordinal);
// A stream in the chosen device's context, which is not made current.
CUstream standin_stream(void);
CUdeviceptr standin_allocate(size_t bytes);
void standin_free(CUdeviceptr address);
void standin_upload(CUstream stream, CUdeviceptr to, const void *from, size_t bytes);
void standin_download(CUstream stream, void *to, CUdeviceptr from, size_t bytes);
void standin_drain(CUstream stream);
}
