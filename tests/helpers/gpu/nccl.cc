// A stand-in for libnccl.so.2, for tests alone. Ranks pass files in the folder that their id names, on
// the stream's thread. A send ends only once it is received, and floats' min and max drop NaNs.
// A communicator's calls run in order, on whichever streams. In a group, each communicator runs by itself.
//
// STANDIN_STALL  a function whose work never ends

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "standin.h"

using namespace standin;
using Bytes = std::vector<char>;

namespace {

enum Result { SUCCESS, UNHANDLED, SYSTEM, INTERNAL, ARGUMENT, USAGE };
enum Operator { SUM, PROD, MAX, MIN };
constexpr size_t WIDTHS[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

struct Id {
  char folder[128];
};

struct Comm {
  std::string folder;
  int rank, size;
  std::vector<int> sent, received;
  CUevent last = nullptr;

  void run(const char *function, CUstream stream, std::function<void()> work) {
    if (last)
      cuStreamWaitEvent(stream, last, 0);
    else
      cuEventCreate(&last, 0);
    bool stalls = !strcmp(getenv("STANDIN_STALL") ?: "", function);
    enqueue(stream, [=] { stalls ? void(pause()) : work(); });
    cuEventRecord(last, stream);
  }

  std::string file(int from, int to, int number) {
    return folder + "/" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
  }

  std::string post(int to, const char *data, size_t bytes) {
    std::string name = file(rank, to, sent[to]++), unfinished = name + "~";
    FILE *out = fopen(unfinished.c_str(), "w");
    fwrite(data, 1, bytes, out), fclose(out), rename(unfinished.c_str(), name.c_str());
    return name;
  }

  void take(int from, char *data, size_t bytes) {
    std::string name = file(from, rank, received[from]++);
    FILE *in;
    while (!(in = fopen(name.c_str(), "r")))
      usleep(100);
    if (fread(data, 1, bytes, in) != bytes || fgetc(in) != EOF)
      fault("NCCL's ranks disagree on a length");
    fclose(in), unlink(name.c_str());
  }

  std::vector<Bytes> gather(const char *data, size_t bytes) {
    std::vector<Bytes> all(size, Bytes(bytes));
    for (int peer = 0; peer < size; peer++)
      post(peer, data, bytes);
    for (int peer = 0; peer < size; peer++)
      take(peer, all[peer].data(), bytes);
    return all;
  }
};

struct bf16 {
  uint16_t high;
  operator float() const { return __builtin_bit_cast(float, uint32_t(high) << 16); }
  bf16(float value) {
    auto bits = __builtin_bit_cast(uint32_t, value);
    high = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

template <class T> void fold(Bytes &into, Bytes &from, int op) {
  T *a = (T *)into.data(), *b = (T *)from.data();
  for (size_t count = into.size() / sizeof(T); count--; a++, b++)
    *a = op == SUM ? T(*a + *b) : op == PROD ? T(*a * *b) : (op == MAX ? *b > *a : *b < *a) || *a != *a ? *b : *a;
}

Bytes reduce(Comm *comm, CUdeviceptr from, size_t count, int type, int op) {
  void (*folds[])(Bytes &, Bytes &, int) = {fold<int8_t>,   fold<uint8_t>,  fold<int32_t>, fold<uint32_t>, fold<int64_t>,
                                            fold<uint64_t>, fold<_Float16>, fold<float>,   fold<double>,   fold<bf16>};
  auto all = comm->gather(reach(from, count * WIDTHS[type]), count * WIDTHS[type]);
  for (int peer = 1; peer < comm->size; peer++)
    folds[type](all[0], all[peer], op);
  return all[0];
}

struct Message {
  CUdeviceptr data;
  size_t bytes;
  int peer;
  Comm *comm;
  CUstream stream;
  bool is_send;
};

thread_local std::vector<Message> group;
thread_local int depth;

Result put(const char *function, Comm *comm, CUstream stream, std::function<void()> work) {
  return fails(function) ? SYSTEM : (comm->run(function, stream, work), SUCCESS);
}

void exchange(const std::vector<Message> &messages) {
  std::vector<std::string> posted;
  for (const Message &m : messages)
    if (m.is_send)
      posted.push_back(m.comm->post(m.peer, reach(m.data, m.bytes), m.bytes));
  for (const Message &m : messages)
    if (!m.is_send)
      m.comm->take(m.peer, reach(m.data, m.bytes), m.bytes);
  for (auto &name : posted)
    while (!access(name.c_str(), F_OK))
      usleep(100);
}

} // namespace

extern "C" {

Result ncclGetVersion(int *version) { return fails(__func__), *version = 22100, SUCCESS; }

const char *ncclGetErrorString(Result result) { return result == USAGE ? "invalid usage" : "unhandled system error"; }

Result ncclGetUniqueId(Id *id) {
  snprintf(id->folder, sizeof id->folder, "%s/XXXXXX", getenv("STANDIN_FOLDER"));
  return !fails(__func__) && mkdtemp(id->folder) ? SUCCESS : SYSTEM;
}

Result ncclCommInitRank(Comm **made, int size, Id id, int rank) {
  CUdevice device;
  if (cuCtxGetDevice(&device) || fails(__func__))
    return SYSTEM;
  *made = new Comm{id.folder, rank, size, std::vector<int>(size), std::vector<int>(size)};
  int sharing = 0;
  for (Bytes &theirs : (*made)->gather((char *)&device, sizeof device))
    sharing += !memcmp(theirs.data(), &device, sizeof device);
  if (sharing > 1)
    fault("NCCL has two ranks on one GPU");
  return SUCCESS;
}

// NCCL would first wait for the work in flight, so the stand-in leaves that work its memory.
Result ncclCommDestroy(Comm *) { return fails(__func__) ? SYSTEM : SUCCESS; }

Result ncclCommAbort(Comm *) { return fails(__func__) ? SYSTEM : SUCCESS; }

Result ncclCommGetAsyncError(Comm *, Result *state) {
  return *state = !strcmp(getenv("STANDIN_FAIL") ?: "", __func__) ? SYSTEM : SUCCESS, SUCCESS;
}

Result ncclGroupStart() { return depth++, SUCCESS; }

Result ncclGroupEnd() {
  if (--depth || group.empty())
    return SUCCESS;
  fails(__func__);
  while (!group.empty()) {
    Message first = group[0];
    auto end = std::stable_partition(group.begin(), group.end(), [&](auto &m) { return m.comm == first.comm; });
    first.comm->run(__func__, first.stream, [messages = std::vector(group.begin(), end)] { exchange(messages); });
    group.erase(group.begin(), end);
  }
  return SUCCESS;
}

Result ncclSend(CUdeviceptr data, size_t count, int type, int peer, Comm *comm, CUstream stream) {
  if (fails(__func__))
    return SYSTEM;
  return ncclGroupStart(), group.push_back({data, count * WIDTHS[type], peer, comm, stream, true}), ncclGroupEnd();
}

Result ncclRecv(CUdeviceptr data, size_t count, int type, int peer, Comm *comm, CUstream stream) {
  if (fails(__func__))
    return SYSTEM;
  return ncclGroupStart(), group.push_back({data, count * WIDTHS[type], peer, comm, stream, false}), ncclGroupEnd();
}

Result ncclAllReduce(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int op, Comm *comm, CUstream stream) {
  return put(__func__, comm, stream, [=] {
    Bytes total = reduce(comm, from, count, type, op);
    memcpy(reach(to, total.size()), total.data(), total.size());
  });
}

Result ncclReduce(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int op, int root, Comm *comm,
                  CUstream stream) {
  return put(__func__, comm, stream, [=] {
    Bytes total = reduce(comm, from, count, type, op);
    if (comm->rank == root)
      memcpy(reach(to, total.size()), total.data(), total.size());
  });
}

Result ncclReduceScatter(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int op, Comm *comm,
                         CUstream stream) {
  return put(__func__, comm, stream, [=, bytes = count * WIDTHS[type]] {
    memcpy(reach(to, bytes), reduce(comm, from, count * comm->size, type, op).data() + comm->rank * bytes, bytes);
  });
}

Result ncclBroadcast(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int root, Comm *comm, CUstream stream) {
  return put(__func__, comm, stream, [=, bytes = count * WIDTHS[type]] {
    memcpy(reach(to, bytes), comm->gather(reach(from, bytes), bytes)[root].data(), bytes);
  });
}

Result ncclAllGather(CUdeviceptr from, CUdeviceptr to, size_t count, int type, Comm *comm, CUstream stream) {
  return put(__func__, comm, stream, [=, bytes = count * WIDTHS[type]]() mutable {
    for (Bytes &block : comm->gather(reach(from, bytes), bytes))
      memcpy(reach(to, bytes), block.data(), bytes), to += bytes;
  });
}
}
