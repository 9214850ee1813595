// What CUDA gives a kernel, for g++. It includes nothing, which keeps each compilation short.
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

struct Dimensions { unsigned x; };

extern "C" {
unsigned emulated_index(int which);
void emulated_block_barrier();
void emulated_warp_barrier(unsigned mask);
unsigned emulated_shuffle(unsigned mask, unsigned value, int lane, int width);
// Checks an atomic access. Threads take turns, so nothing more is needed to make it one.
void emulated_atomic(void* address, int bytes);
float half_to_float(unsigned short bits);
unsigned short float_to_half(float x);

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(cbrt) UNARY(exp)
UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
UNARY(erfc) UNARY(erfinv) UNARY(erfcinv) UNARY(lgamma)
BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(copysign)
double fma(double, double, double);
float fmaf(float, float, float);
}

#define threadIdx Dimensions{emulated_index(0)}
#define blockIdx Dimensions{emulated_index(1)}
#define blockDim Dimensions{emulated_index(2)}
#define __syncthreads emulated_block_barrier
#define __syncwarp emulated_warp_barrier
#define __shfl_sync emulated_shuffle
#define __popcll __builtin_popcountll
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

#define UNCHECKED __attribute__((no_sanitize_thread))
#define ATOMIC(name, changed, ...) \
  template <class T> UNCHECKED T name(T* p, __VA_ARGS__) { \
    emulated_atomic(p, sizeof(T)); \
    const T old = *p; \
    *p = changed; \
    return old; \
  }
ATOMIC(atomicAdd, old + x, T x)
ATOMIC(atomicOr, old | x, T x)
ATOMIC(atomicMax, old > x ? old : x, T x)
ATOMIC(atomicExch, x, T x)
ATOMIC(atomicCAS, old == expected ? x : old, T expected, T x)

struct Parameter {
  unsigned long long word;
  template <class T> operator T() const { return T(word); }
};

// Shared memory is all that a kernel keeps among its library's zeroed variables.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
extern "C" char* shared_memory(bool end) { return end ? _end : __bss_start; }
