// One library that stands in for NVIDIA's driver, NVRTC and cuBLAS, for tests only. ferrax loads it
// as it would load them, and has no code that knows of it.
//
// It checks indexing, barriers, the order of streams and the arguments of calls. It says nothing
// about speed, or about how a real GPU rounds its transcendental functions.
#undef _FORTIFY_SOURCE  // It forbids jumping to another stack.

#include <dlfcn.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <complex>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#define API extern "C" __attribute__((visibility("default")))

int setting(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

std::recursive_mutex lock;
std::map<std::string, int, std::less<>> counts, failures;

// Counts a call, and returns the status that it has been told to fail with.
int count(const char* name) {
  std::lock_guard<std::recursive_mutex> alone(lock);
  counts[name]++;
  return failures.empty() ? 0 : std::exchange(failures[name], 0);
}

#include "memory.h"
#include "threads.h"
#include "modules.h"
#include "driver.h"
#include "cublas.h"

API int emulator_count(const char* name) {
  std::lock_guard<std::recursive_mutex> alone(lock);
  return counts[name];
}

API void emulator_fail_next(const char* name, int status) {
  std::lock_guard<std::recursive_mutex> alone(lock);
  failures[name] = status;
}

// Returns the fault and forgets it, which a real GPU cannot.
API const char* emulator_take_fault() {
  static std::string taken;
  return (taken = std::exchange(fault, "")).c_str();
}
