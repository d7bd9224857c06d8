// A stand-in for libcuda.so.1, for tests alone.
//
// A stream has a thread of its own, which puts its work off until somebody waits for it or 50 ms have
// passed. A device address is one that the processor refuses. ptx.py makes kernels run on the CPU.
//
// STANDIN_DEVICES  how many devices there are     STANDIN_FAIL    a function that fails
// STANDIN_TRACE    print each function's name     STANDIN_IGNORE  a function that does nothing
// STANDIN_KEEP     a folder that gets a copy of each module's PTX
//
// It has no cuMemcpy2DAsync, which may fail between devices for a pitch that the driver did not choose.

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "ptx.h"
#include "standin.h"

using namespace standin;
using Lock = std::unique_lock<std::mutex>;

struct CUctx_st {
  int device;
};

struct CUstream_st {
  CUcontext context;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> queue;
  uint64_t queued = 0, wanted = 0, done = 0;

  explicit CUstream_st(CUcontext context) : context(context) {
    std::thread([this] {
      // A test that removes a wait must go wrong on every run.
      std::chrono::milliseconds delay(getenv("STANDIN_IGNORE") ? 60'000 : 50);
      for (Lock lock(mutex);; done++, changed.notify_all()) {
        changed.wait(lock, [this] { return !queue.empty(); });
        if (!changed.wait_for(lock, delay, [this] { return wanted > done; }))
          wanted = queued;
        auto work = std::move(queue.front());
        queue.pop_front();
        lock.unlock();
        work();
        lock.lock();
      }
    }).detach();
  }

  // Whether the work up to a mark is done. If not, it is no longer put off once `hurries`.
  bool has_done(uint64_t mark, bool hurries) {
    Lock lock(mutex);
    if (hurries)
      wanted = std::max(wanted, mark), changed.notify_all();
    return done >= mark;
  }

  uint64_t mark() { return Lock{mutex}, queued; }

  void await(uint64_t mark) {
    Lock lock(mutex);
    wanted = std::max(wanted, mark);
    changed.notify_all();
    changed.wait(lock, [&] { return done >= mark; });
  }
};

struct CUevent_st {
  CUstream stream = nullptr;
  uint64_t mark = 0;
  int queries = 0;
};

struct CUmod_st {
  void *library;
  CUcontext context;
};

struct CUfunc_st {
  const ptx::Kernel *kernel;
  CUcontext context;
  unsigned most_shared = 48 << 10;
};

namespace {

constexpr uint64_t TAG = 0xdull << 60;

// Ranges by where they begin.
struct Ranges {
  std::mutex mutex;
  std::map<uint64_t, size_t> lengths;

  void add(uint64_t start, size_t bytes) { Lock{mutex}, lengths[start] = bytes; }
  bool remove(uint64_t start) { return Lock{mutex}, lengths.erase(start); }

  ptx::Range around(uint64_t address) {
    Lock lock(mutex);
    auto next = lengths.upper_bound(address);
    return next == lengths.begin() ? ptx::Range{} : (--next, ptx::Range{next->first, next->first + next->second});
  }
};

Ranges &allocations = *new Ranges, &exportable = *new Ranges, &pinned = *new Ranges;
CUctx_st contexts[8] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};
thread_local std::vector<CUcontext> current;
thread_local std::map<std::string, int> calls;
thread_local bool waits_are_forbidden, is_recording;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
// As on a GPU, a failed assertion fails all that follows.
CUresult sticky = CUDA_SUCCESS;

bool names(const char *variable, const char *function) {
  const char *value = getenv(variable);
  return value && !strcmp(value, function);
}

CUcontext context() {
  if (current.empty())
    fault("no context is current");
  return current.back();
}

CUstream resolve(CUstream stream) {
  static CUstream default_stream = new CUstream_st(context());
  stream = stream ? stream : default_stream;
  if (stream->context != context())
    fault("the stream is of another context");
  return stream;
}

void check_pinned(const void *address, size_t bytes) {
  if (uint64_t(address) + bytes > pinned.around(uint64_t(address)).end)
    fault("a copy's host memory is not pinned");
}

CUresult await(CUstream stream, uint64_t mark) {
  if (waits_are_forbidden)
    fault("a kernel call waits for the device");
  if (stream)
    stream->await(mark);
  return sticky;
}

CUresult put(CUstream stream, std::function<void()> work) {
  enqueue(stream, std::move(work));
  return sticky;
}

} // namespace

int standin::chosen_device = 0;

void standin::fault(const char *what) {
  fprintf(stderr, "stand-in fault: %s\n", what);
  _exit(70);
}

char *standin::reach(CUdeviceptr address, size_t bytes) {
  if (address + bytes > allocations.around(address).end || !(address & TAG))
    fault("an address is not in device memory");
  return (char *)(address & ~TAG);
}

bool standin::is_exportable(CUdeviceptr address) { return address < exportable.around(address).end; }

void standin::enqueue(CUstream stream, std::function<void()> work) {
  stream = current.empty() ? stream : resolve(stream);
  Lock lock(stream->mutex);
  stream->queue.push_back(std::move(work));
  stream->queued++;
  stream->changed.notify_all();
}

void standin::forbid(bool waits, bool recording) {
  if (!current.empty())
    fault("a context was left current");
  waits_are_forbidden = waits, is_recording = recording;
}

bool standin::fails(const char *function) {
  calls[function]++;
  if (getenv("STANDIN_TRACE"))
    fprintf(stderr, "stand-in call: %s\n", function);
  return names("STANDIN_FAIL", function);
}

#define ENTER                                                                                                          \
  if (fails(__func__))                                                                                                 \
    return CUDA_ERROR_OUT_OF_MEMORY;                                                                                   \
  if (names("STANDIN_IGNORE", __func__))                                                                               \
  return CUDA_SUCCESS
#define IN_CONTEXT                                                                                                     \
  ENTER;                                                                                                               \
  context()

extern "C" {

char *standin_reach(const void *address, size_t bytes) {
  return (uint64_t(address) & TAG) == TAG ? reach(CUdeviceptr(address), bytes) : (char *)address;
}

char *standin_export(const void *address) {
  if ((uint64_t(address) & TAG) == TAG && !is_exportable(CUdeviceptr(address)))
    fault("MPI gets device memory that it cannot export");
  return standin_reach(address, 1);
}

void standin_choose_device(int ordinal) { chosen_device = ordinal; }

int standin_calls(const char *function) { return calls[function]; }

size_t standin_pinned_bytes() {
  size_t total = 0;
  for (Lock lock(pinned.mutex); auto [_, bytes] : pinned.lengths)
    total += bytes;
  return total;
}

size_t standin_longest_pinned() {
  size_t longest = 0;
  for (Lock lock(pinned.mutex); auto [_, bytes] : pinned.lengths)
    longest = std::max(longest, bytes);
  return longest;
}

CUstream standin_stream() { return new CUstream_st(&contexts[chosen_device]); }

// An atomic on a byte touches its whole word.
CUdeviceptr standin_allocate(size_t bytes) {
  bytes = (bytes + 3) / 4 * 4;
  CUdeviceptr address = TAG | uint64_t(memset(aligned_alloc(256, bytes + 256 - bytes % 256), 0xa5, bytes));
  allocations.add(address, bytes);
  return address;
}

void standin_free(CUdeviceptr address) {
  if (!allocations.remove(address))
    fault("what is freed is not an allocation");
  free((void *)(address & ~TAG));
}

void standin_upload(CUstream stream, CUdeviceptr to, const void *from, size_t bytes) {
  enqueue(stream, [=] { memcpy(reach(to, bytes), from, bytes); });
}

void standin_download(CUstream stream, void *to, CUdeviceptr from, size_t bytes) {
  enqueue(stream, [=] { memcpy(to, reach(from, bytes), bytes); });
}

void standin_drain(CUstream stream) {
  stream->await(stream->mark());
  if (sticky)
    fault("the stream has failed with CUDA_ERROR_ASSERT");
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(code)                                                                                                     \
  if (error == code)                                                                                                   \
  return *name = #code, CUDA_SUCCESS
  NAME(CUDA_ERROR_OUT_OF_MEMORY);
  NAME(CUDA_ERROR_INVALID_VALUE);
  NAME(CUDA_ERROR_INVALID_PTX);
  NAME(CUDA_ERROR_NOT_FOUND);
  NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
  NAME(CUDA_ERROR_ASSERT);
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult, const char **text) { return *text = "from the stand-in", CUDA_SUCCESS; }

CUresult cuInit(unsigned) {
  ENTER;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int *count) {
  return *count = atoi(getenv("STANDIN_DEVICES") ?: "8"), CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return memset(uuid, device + 1, 16), CUDA_SUCCESS; }

CUresult cuCtxGetDevice(CUdevice *device) { return *device = context()->device, CUDA_SUCCESS; }

CUresult cuCtxGetCurrent(CUcontext *found) { return *found = current.empty() ? nullptr : context(), CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext pushed) { return current.push_back(pushed), CUDA_SUCCESS; }

CUresult cuCtxPopCurrent(CUcontext *popped) { return *popped = context(), current.pop_back(), CUDA_SUCCESS; }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *found) { return *found = stream->context, CUDA_SUCCESS; }

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
  IN_CONTEXT;
  if (flags != CU_STREAM_NON_BLOCKING)
    fault("a new stream waits for the default one");
  return *stream = new CUstream_st(context()), CUDA_SUCCESS;
}

// Its work still runs, and events name it.
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
  IN_CONTEXT;
  return await(resolve(stream), resolve(stream)->mark());
}

CUresult cuEventCreate(CUevent *event, unsigned) { return context(), *event = new CUevent_st, CUDA_SUCCESS; }

CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  IN_CONTEXT;
  return *event = {resolve(stream), resolve(stream)->mark()}, CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER;
  return await(event->stream, event->mark);
}

// A caller that keeps asking is waiting.
CUresult cuEventQuery(CUevent event) {
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    fault("an event is queried while another thread may be recording");
  return !event->stream || event->stream->has_done(event->mark, ++event->queries > 2) ? sticky : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  IN_CONTEXT;
  return !event->stream ? sticky : put(stream, [then = *event] { then.stream->await(then.mark); });
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
  static char only;
  bool is_on_device = properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                      properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return is_on_device ? (*pool = (CUmemoryPool)&only, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute, void *) {
  return pool ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream) {
  IN_CONTEXT;
  return bytes && pool ? (*address = standin_allocate(bytes), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  IN_CONTEXT;
  return put(stream, [=] { standin_free(address); });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  IN_CONTEXT;
  return *address = standin_allocate(bytes), exportable.add(*address, bytes), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  IN_CONTEXT;
  return exportable.remove(address) ? (standin_free(address), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned) {
  IN_CONTEXT;
  return pinned.add(uint64_t(address), bytes), CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
  IN_CONTEXT;
  return pinned.remove(uint64_t(address)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  return put(stream, [=] { check_pinned(from, bytes), memcpy(reach(to, bytes), from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  return put(stream, [=] { check_pinned(to, bytes), memcpy(to, reach(from, bytes), bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  IN_CONTEXT;
  return put(stream, [=] { memcpy(reach(to, bytes), reach(from, bytes), bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  IN_CONTEXT;
  return put(stream, [=] { memset(reach(to, count), value, count); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  IN_CONTEXT;
  return put(stream, [=] { std::fill_n((unsigned *)reach(to, 4 * count), count, value); });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned, CUjit_option *, void **) {
  IN_CONTEXT;
  if (is_recording && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    fault("a module is loaded during a recording");
  if (!memcmp(image, "\177ELF", 4))
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (const char *folder = getenv("STANDIN_KEEP")) {
    FILE *copy = fdopen(mkstemp((std::string(folder) + "/XXXXXX").data()), "w");
    fputs((const char *)image, copy), fclose(copy);
  }
  // ptx.py keeps what it builds, and leaves a link to it in the place of the source.
  std::string path = std::string(getenv("STANDIN_FOLDER")) + "/XXXXXX";
  FILE *file = fdopen(mkstemp(path.data()), "w");
  fputs((const char *)image, file), fclose(file);
  char *arguments[] = {getenv("STANDIN_PYTHON"), getenv("STANDIN_TRANSLATOR"), path.data(), nullptr};
  int child, status;
  if (posix_spawn(&child, arguments[0], nullptr, nullptr, arguments, environ) || waitpid(child, &status, 0) < 0 || status)
    return CUDA_ERROR_INVALID_PTX;
  void *library = dlopen(path.c_str(), RTLD_NOW);
  if (!library)
    fault(dlerror());
  return *module = new CUmod_st{library, context()}, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER;
  auto kernel = (const ptx::Kernel *)dlsym(module->library, (std::string("kernel_") + name).c_str());
  return kernel ? (*function = new CUfunc_st{kernel, module->context}, CUDA_SUCCESS) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > 227 << 10)
    return CUDA_ERROR_INVALID_VALUE;
  return function->most_shared = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned a, unsigned b, unsigned c, unsigned x, unsigned y, unsigned z,
                        unsigned shared, CUstream stream, void **parameters, void **) {
  IN_CONTEXT;
  const ptx::Kernel &kernel = *function->kernel;
  if (function->context != context())
    fault("the function is of another context");
  if (!a || !b || !c || !(x * y * z) || x * y * z > kernel.most_threads || shared > function->most_shared)
    return CUDA_ERROR_INVALID_VALUE;
  std::vector<uint64_t> values;
  for (int index = 0; index < kernel.parameters; index++) {
    values.push_back(*(uint64_t *)parameters[index]);
    if (values.back() >> 32 && (values.back() & TAG) != TAG)
      fault("a kernel gets an address of the host's");
  }
  return put(stream, [=, &kernel]() mutable {
    auto around = [](uint64_t address) { return allocations.around(address); };
    if (!sticky && !kernel.run({{a, b, c}, {x, y, z}, shared, values.data(), around, fault}))
      sticky = CUDA_ERROR_ASSERT;
  });
}
}
