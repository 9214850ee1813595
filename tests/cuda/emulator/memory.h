// Device memory, and the checks that every access of a kernel goes through.
//
// Kernels are compiled with -fsanitize=thread, but linked to the hooks below in place of that
// sanitizer's library. An access faults if it is misaligned, leaves its allocation, reads shared
// memory that its block has not written, or races with another thread.

// Who made an access and when. Threads are numbered from 1 through the life of the process.
struct Stamp { uint32_t thread, time; };
struct Cell { Stamp write, reads[2]; bool atomic; };

struct Allocation {
  size_t bytes;
  int device;
  std::vector<Cell> cells;
};

constexpr size_t HEAP_BYTES = size_t(64) << 30;
char* const heap = (char*)mmap(nullptr, HEAP_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
// Addresses are never used twice, so that a stale one is always caught.
size_t heap_used = 4096;
std::map<char*, Allocation> allocations;

// The first fault. As on a GPU, every later wait fails.
std::string fault;
void report(const std::string& message) {
  if (fault.empty()) fprintf(stderr, "emulator: %s\n", (fault = message).c_str());
}

// Device memory can be touched only while a stream runs, so that the host crashes if it tries.
void protect_heap(int protection) { mprotect(heap, heap_used / 4096 * 4096 + 4096, protection); }

std::pair<char* const, Allocation>* holder(const void* address, size_t bytes) {
  auto after = allocations.upper_bound((char*)address);
  if (after == allocations.begin()) return nullptr;
  auto& found = *--after;
  return (char*)address + bytes <= found.first + found.second.bytes ? &found : nullptr;
}

bool in_bounds(const void* address, size_t bytes, int device, const char* what) {
  auto* found = holder(address, bytes);
  if (!found || found->second.device != device) report(std::string(what) + " is out of bounds");
  return fault.empty();
}

struct Module;
struct Thread {
  jmp_buf context;
  enum { READY, AT_BARRIER, IN_WARP, DONE } state;
  unsigned mask, offered, source;
  bool shuffles;
  // When it last waited for each lane of its warp.
  uint32_t lane_times[32];
};

constexpr size_t MOST_THREADS = 1024, STACK_BYTES = 256 << 10;
char* const stacks = (char*)mmap(nullptr, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
Thread threads[MOST_THREADS];

// The launch that is running.
struct {
  void (*entry)(const uint64_t*);
  const uint64_t* words;
  char *image, *shared, *shared_end;
  int device;
  unsigned thread, block, block_size;
  uint32_t launch_first = 1, block_first = 1, time = 1, barrier_time;
  std::vector<Cell> shared_cells;
  jmp_buf scheduler;
} running;

[[noreturn]] void abandon(const std::string& what) {
  report(what + " in thread " + std::to_string(running.thread) + " of block " + std::to_string(running.block));
  _longjmp(running.scheduler, 1);
}

// Whether an earlier access is certain to have finished. Those before thread `first` all have.
inline bool precedes(Stamp earlier, uint32_t first) {
  if (earlier.thread < first) return true;
  if (earlier.thread < running.block_first) return false;
  const unsigned other = earlier.thread - running.block_first, own = running.thread;
  return other == own || earlier.time < running.barrier_time ||
         (other / 32 == own / 32 && earlier.time < threads[own].lane_times[other % 32]);
}

enum Access { READ, WRITE, ATOMIC };

void check_access(void* pointer, size_t bytes, size_t alignment, Access access) {
  char* const address = (char*)pointer;
  if (size_t(address - stacks) < MOST_THREADS * STACK_BYTES) return;
  if (access == READ && address >= running.image && address < running.shared) return;
  const bool is_shared = address >= running.shared && address + bytes <= running.shared_end;
  Cell* cells = running.shared_cells.data() + (is_shared ? address - running.shared : 0);
  if (!is_shared) {
    auto* found = holder(address, bytes);
    if (!found || found->second.device != running.device) abandon("an access is out of bounds");
    found->second.cells.resize(found->second.bytes);
    cells = &found->second.cells[address - found->first];
  }
  if (uintptr_t(address) % alignment) abandon("an access is misaligned");
  const uint32_t first = is_shared ? running.block_first : running.launch_first;
  const Stamp now = {running.block_first + running.thread, running.time};
  for (Cell* cell = cells; cell < cells + bytes; cell++) {
    if (is_shared && access == READ && cell->write.thread < first) abandon("shared memory is read unwritten");
    const bool after_write = precedes(cell->write, first) || (access == ATOMIC && cell->atomic);
    const bool after_reads = access == READ || (precedes(cell->reads[0], first) && precedes(cell->reads[1], first));
    if (!after_write || !after_reads) abandon("an access races with another thread's");
    if (access != READ) {
      cell->write = now, cell->atomic = access == ATOMIC;
    } else {
      if (cell->reads[0].thread != now.thread) cell->reads[1] = cell->reads[0];
      cell->reads[0] = now;
    }
  }
}

#define HOOKS(bytes) \
  API void __tsan_read##bytes(void* p) { check_access(p, bytes, bytes, READ); } \
  API void __tsan_write##bytes(void* p) { check_access(p, bytes, bytes, WRITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
API void __tsan_read_range(void* p, size_t bytes) { check_access(p, bytes, 1, READ); }
API void __tsan_write_range(void* p, size_t bytes) { check_access(p, bytes, 1, WRITE); }
API void __tsan_init() {}
API void emulated_atomic(void* p, int bytes) { check_access(p, bytes, bytes, ATOMIC); }
