// Runs the threads of a block as coroutines. Each goes on until it has to wait for others.

void pause_thread() {
  if (!_setjmp(threads[running.thread].context)) _longjmp(running.scheduler, 1);
}

void thread_main() {
  for (;;) {
    pause_thread();
    running.entry(running.words);
    threads[running.thread].state = Thread::DONE;
  }
}

// How many threads are waiting for a kernel at the top of `thread_main`.
unsigned started = 0;

void start_threads(unsigned count) {
  for (; started < count; started++) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks + started * STACK_BYTES, 0, STACK_BYTES};
    makecontext(&context, thread_main, 0);
    running.thread = started;
    if (!_setjmp(running.scheduler)) setcontext(&context);
  }
}

void resume(unsigned thread) {
  running.thread = thread;
  if (!_setjmp(running.scheduler)) _longjmp(threads[thread].context, 1);
}

unsigned at_barrier;

void run_block() {
  const unsigned count = running.block_size;
  start_threads(count);
  at_barrier = 0;
  for (unsigned at = 0; at < count; at++) threads[at].state = Thread::READY;
  for (bool moved = true; moved && fault.empty();) {
    moved = false;
    for (unsigned at = 0; at < count && fault.empty(); at++) {
      if (threads[at].state == Thread::READY) resume(at), moved = true;
    }
  }
  if (std::any_of(threads, threads + count, [](Thread& thread) { return thread.state != Thread::DONE; })) {
    report("some threads wait at a barrier or a shuffle that others never reach");
    started = 0;
  }
  running.block_first += count;
}

API unsigned emulated_index(int which) {
  return which == 0 ? running.thread : which == 1 ? running.block : running.block_size;
}

API void emulated_block_barrier() {
  threads[running.thread].state = Thread::AT_BARRIER;
  if (++at_barrier == running.block_size) {
    at_barrier = 0, running.barrier_time = ++running.time;
    for (unsigned at = 0; at < running.block_size; at++) threads[at].state = Thread::READY;
  }
  pause_thread();
}

// Waits for the lanes of `mask`. A shuffle does not order their accesses to memory.
void meet_in_warp(unsigned mask, bool shuffles) {
  const unsigned base = running.thread / 32 * 32;
  Thread *warp = threads + base, &own = threads[running.thread];
  if (!(mask >> running.thread % 32 & 1)) abandon("a mask leaves out its own lane");
  own.state = Thread::IN_WARP, own.mask = mask, own.shuffles = shuffles;
  for (int lane = 31; lane >= 0; lane--) {
    const Thread& other = warp[lane];
    const bool is_here = base + lane < running.block_size && other.state == Thread::IN_WARP &&
                         other.mask == mask && other.shuffles == shuffles;
    if (mask >> lane & 1 && !is_here) return pause_thread();
  }
  running.time++;
  unsigned offered[32];
  for (int lane = 0; lane < 32; lane++) offered[lane] = warp[lane].offered;
  for (int lane = 0; lane < 32; lane++) {
    if (!(mask >> lane & 1)) continue;
    warp[lane].state = Thread::READY;
    if (shuffles) warp[lane].offered = offered[warp[lane].source];
    for (int other = 0; other < 32 && !shuffles; other++) {
      if (mask >> other & 1) warp[lane].lane_times[other] = running.time;
    }
  }
  pause_thread();
}

API void emulated_warp_barrier(unsigned mask) { meet_in_warp(mask, false); }

API unsigned emulated_shuffle(unsigned mask, unsigned value, int lane, int width) {
  Thread& own = threads[running.thread];
  own.offered = value, own.source = running.thread % 32 / width * width + unsigned(lane) % width;
  if (!(mask >> own.source & 1)) abandon("a shuffle reads a lane outside its mask");
  meet_in_warp(mask, true);
  return own.offered;
}

// The functions that CUDA has and C lacks.

API float half_to_float(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                    : ldexpf(exponent ? 1024 + fraction : 2 * fraction, exponent - 25);
  return bits >> 15 ? -size : size;
}

API uint16_t float_to_half(float x) {
  if (x != x) return 0x7fff;
  const float size = fminf(fabsf(x), 65536);
  const int exponent = std::max(ilogbf(size), -14);
  return std::signbit(x) << 15 | (((exponent + 14) << 10) + int(rintf(ldexpf(size, 10 - exponent))));
}

// The `x` in 0..30 at which a rising function reaches `y`.
template <class Rising> double solve(Rising rising, double y) {
  uint64_t low = 0, high = 0x403e000000000000;
  auto number = [](uint64_t bits) { double x; return memcpy(&x, &bits, 8), x; };
  while (low < high) {
    const uint64_t middle = (low + high) / 2;
    if (rising(number(middle)) < y) low = middle + 1; else high = middle;
  }
  return number(low);
}

API double erfcinv(double y) { return solve([](double x) { return -erfc(x); }, -y); }

API double erfinv(double y) {
  const double size = fabs(y);
  if (!(size < 1)) return size == 1 ? y * INFINITY : NAN;
  return copysign(size > 0.5 ? erfcinv(1 - size) : solve([](double x) { return erf(x); }, size), y);
}

API float erfcinvf(float y) { return erfcinv(y); }
API float erfinvf(float y) { return erfinv(y); }
