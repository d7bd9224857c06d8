// A stand-in for XLA's CUDA plugin, for tests alone: the CPU plugin that STANDIN_PLUGIN names, with each
// custom call moved to the stand-in driver. A call's operands are still on their way to the device when
// its handler runs, and its results are fetched on the stream.

#include <dlfcn.h>

#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pjrt_c_api.h"
#include "standin.h"
#include "xla/ffi/api/c_api.h"

namespace {

using Legacy = void(CUstream, void **, const char *, size_t, void *);

struct Target {
  std::string name;
  void *handler;
  bool is_typed, is_recordable;
};

std::vector<Target> targets;
CUstream stream;

size_t bytes(const XLA_FFI_Buffer &buffer) {
  static const size_t WIDTHS[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 0, 0, 8, 2, 0, 16};
  size_t total = buffer.dtype < 19 ? WIDTHS[buffer.dtype] : 1;
  for (int dim = 0; dim < buffer.rank; dim++)
    total *= buffer.dims[dim];
  return total;
}

XLA_FFI_Error *describe(Target &target, XLA_FFI_CallFrame *frame) {
  XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
  if (!target.is_typed)
    return metadata->api_version = {sizeof metadata->api_version, nullptr, 0, 1}, nullptr;
  XLA_FFI_Error *error = ((XLA_FFI_Handler *)target.handler)(frame);
  target.is_recordable = metadata->traits & XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;
  return error;
}

XLA_FFI_Error *call(Target &target, XLA_FFI_CallFrame *frame) {
  if (frame->extension_start)
    return describe(target, frame);
  static std::mutex mutex;
  std::lock_guard alone(mutex);
  stream = stream ?: standin_stream();

  std::vector<XLA_FFI_Buffer> buffers;
  for (int i = 0; i < frame->args.size + frame->rets.size; i++)
    buffers.push_back(*(XLA_FFI_Buffer *)(i < frame->args.size ? frame->args.args[i] : frame->rets.rets[i - frame->args.size]));
  std::map<void *, CUdeviceptr> twins;
  std::vector<void *> listed, addresses, on_host;
  for (XLA_FFI_Buffer &buffer : buffers) {
    size_t size = bytes(buffer);
    on_host.push_back(buffer.data);
    if (size && !twins.count(buffer.data)) {
      twins[buffer.data] = standin_allocate(size);
      if (listed.size() < size_t(frame->args.size))
        standin_upload(stream, twins[buffer.data], buffer.data, size);
    }
    buffer.data = size ? (void *)twins[buffer.data] : nullptr;
    listed.push_back(&buffer), addresses.push_back(buffer.data);
  }

  XLA_FFI_Error *error = nullptr;
  bool is_kernel = target.name.find("kernel") != std::string::npos || target.name.ends_with("launch");
  standin::forbid(is_kernel || target.is_recordable, target.is_recordable);
  if (target.is_typed) {
    std::vector<char> table((char *)frame->api, (char *)frame->api + frame->api->struct_size);
    ((XLA_FFI_Api *)table.data())->XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args *args) -> XLA_FFI_Error * {
      return args->stream = stream, nullptr;
    };
    XLA_FFI_CallFrame moved = *frame;
    moved.api = (XLA_FFI_Api *)table.data();
    moved.args.args = listed.data(), moved.rets.rets = listed.data() + frame->args.size;
    error = ((XLA_FFI_Handler *)target.handler)(&moved);
  } else {
    auto *opaque = (XLA_FFI_ByteSpan *)frame->attrs.attrs[0];
    ((Legacy *)target.handler)(stream, addresses.data(), opaque->ptr, opaque->len, nullptr);
  }
  standin::forbid(false, false);

  for (size_t i = frame->args.size; i < buffers.size(); i++)
    if (buffers[i].data)
      standin_download(stream, on_host[i], CUdeviceptr(buffers[i].data), bytes(buffers[i]));
  standin_drain(stream);
  for (auto [_, twin] : twins)
    standin_free(twin);
  return error;
}

// XLA does not tell a handler its name, so each target has a function of its own.
template <size_t... I> void *entry(size_t index, std::index_sequence<I...>) {
  XLA_FFI_Handler *entries[] = {[](XLA_FFI_CallFrame *frame) { return call(targets[I], frame); }...};
  return (void *)entries[index];
}

const PJRT_Api *cpu;

struct Registration {
  size_t struct_size;
  const char *name;
  size_t name_size;
  int api_version;
  void *instantiate, *prepare, *initialize, *execute;
};

struct Extension {
  PJRT_Extension_Base base;
  PJRT_Error *(*functions[3])(void *);
};

} // namespace

extern "C" void *standin_wrap(const char *name, void *handler, int is_typed) {
  targets.reserve(64);
  targets.push_back({name, handler, bool(is_typed), false});
  return entry(targets.size() - 1, std::make_index_sequence<64>());
}

extern "C" void standin_choose(int device) { standin::chosen_device = device; }

static PJRT_Error *register_target(void *arguments) {
  auto &given = *(Registration *)arguments;
  std::string name(given.name, given.name_size);
  struct {
    size_t struct_size;
    const char *name;
    size_t name_size;
    void *handler;
    const char *platform;
    size_t platform_size, traits;
  } on_cpu = {sizeof on_cpu, given.name, given.name_size, standin_wrap(name.c_str(), given.execute, given.api_version), "Host", 4, 0};
  auto *ffi = cpu->extension_start;
  while (ffi->type != PJRT_Extension_Type_FFI)
    ffi = ffi->next;
  return ((Extension *)ffi)->functions[2](&on_cpu);
}

static PJRT_Error *create(PJRT_Client_Create_Args *args) {
  for (size_t i = 0; i < args->num_options; i++) {
    const PJRT_NamedValue &option = args->create_options[i];
    std::string_view name(option.name, option.name_size);
    if (name == "visible_devices" && option.type == PJRT_NamedValue_kInt64List && option.value_size == 1)
      standin_choose(option.int64_array_value[0]);
    else if (name != "preallocate" || option.type != PJRT_NamedValue_kBool)
      standin::fault("a client has an option that XLA's plugin would refuse");
  }
  args->num_options = 0;
  return cpu->PJRT_Client_Create(args);
}

// The CPU passes no string to a legacy call, so each becomes a typed one that holds it.
static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  std::string_view options(args->compile_options, args->compile_options_size);
  if (standin::chosen_device && options.find("\x08\xff") == options.npos)
    standin::fault("the program is compiled for device 0, which is not visible");
  const std::string legacy = "api_version = 2 : i32, backend_config = \"";
  std::string text(args->program->code, args->program->code_size);
  for (size_t at; (at = text.find(legacy)) != std::string::npos;) {
    text.insert(text.find('"', at + legacy.size()) + 1, "}");
    text.replace(at, legacy.size(), "api_version = 4 : i32, backend_config = {opaque = \"");
  }
  PJRT_Program program = *args->program;
  program.code = text.data(), program.code_size = text.size(), args->program = &program;
  return cpu->PJRT_Client_Compile(args);
}

extern "C" const PJRT_Api *GetPjrtApi() {
  cpu = ((const PJRT_Api *(*)())dlsym(dlopen(getenv("STANDIN_PLUGIN"), RTLD_NOW), "GetPjrtApi"))();
  static Extension gpu = {{sizeof gpu.base + 8, PJRT_Extension_Type_Gpu_Custom_Call, nullptr}, {register_target}};
  static PJRT_Api api = *cpu;
  api.extension_start = &gpu.base, api.PJRT_Client_Create = create, api.PJRT_Client_Compile = compile;
  api.PJRT_Client_PlatformName = [](PJRT_Client_PlatformName_Args *args) -> PJRT_Error * {
    return args->platform_name = "cuda", args->platform_name_size = 4, nullptr;
  };
  return &api;
}
