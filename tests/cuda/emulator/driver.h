// The driver. A stream runs only when something waits for it, and then no further than it must, so
// a missing wait between streams, or before the host reads, gives wrong data every time.

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_IMAGE = 200, INVALID_CONTEXT = 201,
       INVALID_HANDLE = 400, NOT_READY = 600, ILLEGAL_ADDRESS = 700, OUT_OF_RESOURCES = 701, CAPTURE_UNSUPPORTED = 900 };

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
  int device;
  std::deque<Work> queue;
  size_t done = 0;
  Graph* capture = nullptr;

  size_t position() const { return done + queue.size(); }
  void add(Work work) { capture ? capture->push_back(work) : queue.push_back(work); }
};

struct Event {
  Stream* stream = nullptr;
  size_t position;
  bool was_queried;
  std::shared_ptr<double> time;
};

struct Card {
  size_t used = 0, reserved = 0;
  std::vector<Stream*> streams;
};

Card cards[2];
thread_local std::vector<int> contexts;
const size_t CAPACITY = size_t(setting("EMULATED_MEGABYTES", 1024)) << 20;

int run_until(Stream* stream, size_t position) {
  static int depth = 0;
  if (stream->done < position) {
    if (!depth++) protect_heap(PROT_READ | PROT_WRITE);
    while (stream->done < position) {
      const Work work = std::move(stream->queue.front());
      stream->queue.pop_front(), stream->done++;
      work();
    }
    if (!--depth) protect_heap(PROT_NONE);
  }
  return fault.empty() ? 0 : ILLEGAL_ADDRESS;
}

// The handles 0, 1 and 2 are the current context's default stream.
Stream* named(Stream* handle) { return uintptr_t(handle) > 2 ? handle : cards[contexts.back()].streams[0]; }

// What each call starts with, by what it needs.
#define CALL \
  std::lock_guard<std::recursive_mutex> alone(lock); \
  if (const int status = count(__func__)) return status
#define IN_CONTEXT CALL; if (contexts.empty()) return INVALID_CONTEXT
#define ON_STREAM IN_CONTEXT; if ((stream = named(stream))->device != contexts.back()) return INVALID_HANDLE

API int cuGetErrorString(int status, const char** text) {
  return *text = status == ILLEGAL_ADDRESS ? fault.c_str() : "emulated failure", 0;
}

API int cuDriverGetVersion(int* version) {
  CALL;
  return *version = setting("EMULATED_DRIVER", 12040), 0;
}

API int cuInit(unsigned) {
  CALL;
  return setting("EMULATED_GPUS", 2) ? 0 : NO_DEVICE;
}

API int cuDeviceGetCount(int* number) {
  CALL;
  return *number = setting("EMULATED_GPUS", 2), 0;
}

API int cuDeviceGet(int* device, int index) {
  CALL;
  return *device = index, 0;
}

API int cuDeviceGetName(char* name, int room, int) {
  CALL;
  return snprintf(name, room, "Emulated GPU"), 0;
}

API int cuDeviceTotalMem_v2(size_t* bytes, int) {
  CALL;
  return *bytes = CAPACITY, 0;
}

API int cuDeviceGetAttribute(int* value, int attribute, int device) {
  CALL;
  const int architecture = device ? setting("EMULATED_SECOND_GPU", 75) : 90;
  *value = attribute == 75 ? architecture / 10 : attribute == 76 ? architecture % 10 : 1;
  return attribute == 75 || attribute == 76 || attribute == 115 ? 0 : INVALID_VALUE;
}

API int cuDevicePrimaryCtxRetain(Card** context, int device) {
  CALL;
  if (cards[device].streams.empty()) cards[device].streams.push_back(new Stream{device});
  return *context = cards + device, 0;
}

API int cuCtxPushCurrent_v2(Card* context) {
  CALL;
  return contexts.push_back(context - cards), 0;
}

API int cuCtxPopCurrent_v2(Card** context) {
  IN_CONTEXT;
  return *context = cards + contexts.back(), contexts.pop_back(), 0;
}

API int cuCtxSynchronize() {
  IN_CONTEXT;
  for (Stream* stream : cards[contexts.back()].streams) run_until(stream, stream->position());
  return fault.empty() ? 0 : ILLEGAL_ADDRESS;
}

API int cuStreamCreate(Stream** made, unsigned) {
  IN_CONTEXT;
  return cards[contexts.back()].streams.push_back(*made = new Stream{contexts.back()}), 0;
}

API int cuStreamSynchronize(Stream* stream) {
  ON_STREAM;
  return stream->capture ? CAPTURE_UNSUPPORTED : run_until(stream, stream->position());
}

API int cuEventCreate(Event** made, unsigned) {
  IN_CONTEXT;
  return *made = new Event, 0;
}

API int cuEventDestroy_v2(Event* event) {
  IN_CONTEXT;
  return delete event, 0;
}

API int cuEventRecord(Event* event, Stream* stream) {
  ON_STREAM;
  auto time = std::make_shared<double>();
  stream->add([=] { *time = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); });
  return *event = {stream, stream->position(), false, time}, 0;
}

API int cuEventQuery(Event* event) {
  IN_CONTEXT;
  if (event->stream->done < event->position && !std::exchange(event->was_queried, true)) return NOT_READY;
  return run_until(event->stream, event->position);
}

API int cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  IN_CONTEXT;
  return *milliseconds = 1e3 * (*end->time - *start->time), *start->time && *end->time ? 0 : NOT_READY;
}

API int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  ON_STREAM;
  return stream->add([awaited = *event] { run_until(awaited.stream, awaited.position); }), 0;
}

// Its fields are the kind of memory, the kinds of handle, the kind of place, and the place.
API int cuMemPoolCreate(Card** pool, const int* fields) {
  IN_CONTEXT;
  return *pool = cards + fields[3], fields[0] == 1 && fields[2] == 1 ? 0 : INVALID_VALUE;
}

API int cuMemPoolSetAttribute(Card*, int attribute, uint64_t*) {
  IN_CONTEXT;
  return attribute == 4 ? 0 : INVALID_VALUE;
}

API int cuMemPoolGetAttribute(Card* pool, int attribute, uint64_t* value) {
  IN_CONTEXT;
  return *value = pool->reserved, attribute == 5 ? 0 : INVALID_VALUE;
}

API int cuMemPoolTrimTo(Card* pool, size_t) {
  IN_CONTEXT;
  return pool->reserved = pool->used, 0;
}

API int cuMemGetInfo_v2(size_t* left, size_t* total) {
  IN_CONTEXT;
  return *left = CAPACITY - cards[contexts.back()].reserved, *total = CAPACITY, 0;
}

API int cuMemAllocFromPoolAsync(char** made, size_t bytes, Card* pool, Stream* stream) {
  ON_STREAM;
  if (bytes > CAPACITY - pool->used || heap_used + bytes + 8192 > HEAP_BYTES) return OUT_OF_MEMORY;
  char* const address = *made = heap + heap_used;
  heap_used += bytes / 256 * 256 + 512;
  pool->reserved = std::max(pool->reserved, pool->used += bytes);
  allocations[address] = {bytes, int(pool - cards)};
  // NaN, so that what is read before it is written shows. Huge blocks are left untouched.
  return stream->add([=] { memset(address, 0xff, std::min(bytes, size_t(8) << 20)); }), 0;
}

API int cuMemFreeAsync(char* address, Stream* stream) {
  ON_STREAM;
  if (!allocations.count(address)) return INVALID_VALUE;
  cards[stream->device].used -= allocations[address].bytes;
  return stream->add([=] { allocations.erase(address); }), 0;
}

API int cuPointerGetAttribute(int* device, int attribute, char* address) {
  CALL;
  auto* found = holder(address, 1);
  return found && attribute == 9 ? (*device = found->second.device, 0) : INVALID_VALUE;
}

API int cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  ON_STREAM;
  stream->add([=, staged = std::make_shared<std::string>(from, bytes)] {
    if (in_bounds(to, bytes, stream->device, "an upload")) memcpy(to, staged->data(), bytes);
  });
  return 0;
}

API int cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  ON_STREAM;
  return stream->add([=] { if (in_bounds(from, bytes, stream->device, "a download")) memcpy(to, from, bytes); }), 0;
}

API int cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  ON_STREAM;
  stream->add([=] {
    if (in_bounds(from, bytes, stream->device, "a copy") && in_bounds(to, bytes, stream->device, "a copy")) memcpy(to, from, bytes);
  });
  return 0;
}

// A real cubin is taken too, if it is one for CUDA, but its launches do nothing.
API int cuModuleLoadData(Module** made, const char* image) {
  IN_CONTEXT;
  Module* module = *made = new Module{"", contexts.back()};
  if (!strncmp(image, "\177ELF", 4)) return count("cubin"), image[18] == char(190) ? 0 : INVALID_IMAGE;
  const std::string& source = module->source = image;
  const size_t start = source.rfind(" kernel("), bounds = source.find("__launch_bounds__(");
  if (start == source.npos) return INVALID_IMAGE;
  module->parameters = 1 + std::count(&source[start], &source[source.find(')', start)], ',');
  if (bounds != source.npos) module->most_threads = atoi(&source[source.find('(', bounds) + 1]);
  return uncompiled.push_back(module), 0;
}

API int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  IN_CONTEXT;
  return *function = module, strcmp(name, "kernel") ? INVALID_VALUE : 0;
}

API int cuModuleUnload(Module* module) {
  IN_CONTEXT;
  return module->unloaded = true, 0;
}

API int cuLaunchKernel(Module* module, unsigned blocks, unsigned rows, unsigned layers, unsigned size,
          unsigned height, unsigned depth, unsigned shared, Stream* stream, uint64_t** parameters, void** extra) {
  ON_STREAM;
  if (module->device != stream->device || module->unloaded) return INVALID_HANDLE;
  if (!blocks || blocks >> 31 || !size || rows * layers * height * depth != 1 || shared || extra) return INVALID_VALUE;
  if (int(size) > module->most_threads) return OUT_OF_RESOURCES;
  std::vector<uint64_t> words;
  for (int at = 0; at < module->parameters; at++) words.push_back(*parameters[at]);
  stream->add([=] {
    if (!module->entry && !module->source.empty()) compile_modules();
    if (module->entry) run_kernel(*module, blocks, size, words.data());
  });
  return 0;
}

API int cuStreamBeginCapture_v2(Stream* stream, int) {
  ON_STREAM;
  return stream->capture ? INVALID_VALUE : (stream->capture = new Graph, 0);
}

API int cuStreamEndCapture(Stream* stream, Graph** graph) {
  ON_STREAM;
  return (*graph = std::exchange(stream->capture, nullptr)) ? 0 : INVALID_VALUE;
}

API int cuGraphInstantiateWithFlags(Graph** made, Graph* graph, uint64_t) {
  IN_CONTEXT;
  return *made = new Graph(*graph), 0;
}

API int cuGraphDestroy(Graph* graph) {
  IN_CONTEXT;
  return delete graph, 0;
}

API int cuGraphExecDestroy(Graph* graph) {
  IN_CONTEXT;
  return delete graph, 0;
}

API int cuGraphLaunch(Graph* graph, Stream* stream) {
  ON_STREAM;
  for (const Work& work : *graph) stream->add(work);
  return 0;
}
