// What every kernel starts with: ferrax's scalar arithmetic, and the ways that a team of threads
// works together. NVRTC has no standard headers.
#ifndef FERRAX_PRELUDE
#define FERRAX_PRELUDE

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
// These are only moved and sorted. Without its sign, a NaN's bits are above `EXTREME`.
template <u32 BITS> struct Float8 { static constexpr u32 EXTREME = BITS; u8 bits; };
typedef Float8<0x7e> f8e4m3fn;
typedef Float8<0x7c> f8e5m2;
template <class T> struct Pair { T first, second; };
typedef Pair<f32> c64;
typedef Pair<f64> c128;

template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> { typedef u8 Exact; typedef u32 Word; typedef i8 Signed; };
template <> struct Unsigned<2> { typedef u16 Exact; typedef u32 Word; typedef i16 Signed; };
template <> struct Unsigned<4> { typedef u32 Exact; typedef u32 Word; typedef i32 Signed; };
template <> struct Unsigned<8> { typedef u64 Exact; typedef u64 Word; typedef i64 Signed; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::Exact;
// At least as wide as `int`, so that arithmetic on it wraps.
template <class T> using Word = typename Unsigned<sizeof(T)>::Word;

template <class A, class B> constexpr bool is = false;
template <class A> constexpr bool is<A, A> = true;
template <class T> constexpr bool is_float = is<T, f32> || is<T, f64>;
template <class T> constexpr bool is_half = is<T, f16> || is<T, bf16>;
template <class T> constexpr bool is_signed = is<T, i8> || is<T, i16> || is<T, i32> || is<T, i64>;
template <class T> constexpr Bits<T> TOP_BIT = Bits<T>(1) << (8 * sizeof(T) - 1);

template <class To, class From> inline To bitcast(From x) {
  union { From from; To to; } both;
  both.from = x;
  return both.to;
}

template <class T> inline Word<T> word(T x) { return bitcast<Bits<T>>(x); }

#ifdef __CUDACC_RTC__
inline f32 half_to_float(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

inline u16 float_to_half(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

// Narrows such that a second rounding gives what a single one would have.
template <class T> inline f32 round_to_odd(T x) {
  const f32 nearest = f32(x);
  if (!is<T, f64> || nearest == x || x != x) return nearest;
  return bitcast<f32>((word(nearest) - (fabs(f64(nearest)) > fabs(f64(x)))) | 1);
}

template <class To, class From> inline To cast(From x) {
  if constexpr (is<To, From>) {
    return x;
  } else if constexpr (is<From, f16>) {
    return cast<To>(half_to_float(x.bits));
  } else if constexpr (is<From, bf16>) {
    return cast<To>(bitcast<f32>(u32(x.bits) << 16));
  } else if constexpr (is<To, f16>) {
    return f16{float_to_half(round_to_odd(x))};
  } else if constexpr (is<To, bf16>) {
    const u32 bits = word(round_to_odd(x)), high = bits >> 16;
    return bf16{u16(x != x ? high | 0x40 : (bits + 0x7fff + (high & 1)) >> 16)};
  } else if constexpr (is_float<From> && !is_float<To> && !is<To, bool>) {
    constexpr To least = is_signed<To> ? To(TOP_BIT<To>) : To(0), most = To(~least);
    return x != x ? To(0) : x <= From(least) ? least : x >= From(most) ? most : To(x);
  } else {
    return To(x);
  }
}

template <class To, class From> inline To cast(Pair<From> z) {
  return To{decltype(To::first)(z.first), decltype(To::first)(z.second)};
}

template <class T> inline T Neg(T x) {
  if constexpr (is_float<T>) return -x; else return T(0 - word(x));
}

template <class T> inline T Abs(T x) {
  if constexpr (is<T, f32>) return fabsf(x);
  else if constexpr (is<T, f64>) return fabs(x);
  else return is_signed<T> && word(x) >= TOP_BIT<T> ? Neg(x) : x;
}

template <class T> inline T Not(T x) {
  if constexpr (is<T, bool>) return !x; else return T(~x);
}

template <class T> inline T PopCount(T x) { return T(__popcll(word(x))); }
template <class T> inline T LeadingZeros(T x) { return T(__clzll(word(x)) - 64 + 8 * sizeof(T)); }

// XLA rounds the square of the argument. Doing so too keeps the tails of JAX's random normals.
inline f32 ErfInv(f32 x) {
  const f32 a = fabsf(x);
  return a > 0.9f && a < 1 ? copysignf(erfcinvf((1 - a * a) / (1 + a)), x) : erfinvf(x);
}

inline f64 ErfInv(f64 x) {
  const f64 a = fabs(x);
  return a > 0.9 && a < 1 ? copysign(erfcinv((1 - a * a) / (1 + a)), x) : erfinv(x);
}

template <class T> inline T Add(T x, T y) {
  if constexpr (is_float<T>) return x + y; else return T(word(x) + word(y));
}

template <class T> inline T Sub(T x, T y) {
  if constexpr (is_float<T>) return x - y; else return T(word(x) - word(y));
}

template <class T> inline T Mul(T x, T y) {
  if constexpr (is_float<T>) return x * y; else return T(word(x) * word(y));
}

template <class T> inline Pair<T> Add(Pair<T> x, Pair<T> y) {
  return {x.first + y.first, x.second + y.second};
}

template <class T> inline Pair<T> Mul(Pair<T> x, Pair<T> y) {
  return {x.first * y.first - x.second * y.second, x.first * y.second + x.second * y.first};
}

template <class T> inline T Div(T x, T y) {
  if constexpr (is_float<T>) return x / y;
  else return y == 0 ? T(-1) : is_signed<T> && y == T(-1) ? Neg(x) : T(x / y);
}

template <class T> inline T Rem(T x, T y) {
  if constexpr (is<T, f32>) return fmodf(x, y);
  else if constexpr (is<T, f64>) return fmod(x, y);
  else return y == 0 ? x : is_signed<T> && y == T(-1) ? T(0) : T(x % y);
}

template <class T> inline T Min(T x, T y) {
  if constexpr (is_float<T>) return x == y ? bitcast<T>(word(x) | word(y)) : x < y || x != x ? x : y;
  else return x < y ? x : y;
}

template <class T> inline T Max(T x, T y) {
  if constexpr (is_float<T>) return x == y ? bitcast<T>(word(x) & word(y)) : x > y || x != x ? x : y;
  else return x > y ? x : y;
}

template <class T> inline T And(T x, T y) { return T(x & y); }
template <class T> inline T Or(T x, T y) { return T(x | y); }
template <class T> inline T Xor(T x, T y) { return T(x ^ y); }

template <class T> inline T ShiftLeft(T x, T y) {
  return word(y) < 8 * sizeof(T) ? T(word(x) << word(y)) : T(0);
}

template <class T> inline T ShiftRightLogical(T x, T y) {
  return word(y) < 8 * sizeof(T) ? T(word(x) >> word(y)) : T(0);
}

template <class T> inline T ShiftRightArithmetic(T x, T y) {
  const u32 most = 8 * sizeof(T) - 1;
  return T(typename Unsigned<sizeof(T)>::Signed(x) >> (word(y) < most ? u32(word(y)) : most));
}

// Neighbouring elements that move as one load or store.
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT) Pack { T at[COUNT]; };

template <int COUNT, class T> inline u64 misalignment(const T* p) {
  return u64(p) % (sizeof(T) * COUNT);
}

template <class T, int COUNT> inline void load_some(Pack<T, COUNT>& pack, const T* p, int count) {
#pragma unroll
  for (int k = 0; k < COUNT; k++) if (k < count) pack.at[k] = p[k];
}

template <class T, int COUNT> inline void store_some(const Pack<T, COUNT>& pack, T* p, int count) {
#pragma unroll
  for (int k = 0; k < COUNT; k++) if (k < count) p[k] = pack.at[k];
}

// A team is a part of a warp, or a whole block. These are the lanes of its warp that it has.
template <int TEAM> inline u32 team_mask() {
  if constexpr (TEAM >= 32) return ~0u;
  else return ((1u << TEAM) - 1) << (threadIdx.x % 32 / TEAM * TEAM);
}

template <int TEAM> inline void team_barrier() {
  if constexpr (TEAM > 32) __syncthreads(); else __syncwarp(team_mask<TEAM>());
}

// What `x` is in the given lane of a team of at most 32.
template <int TEAM, class T> inline T from_lane(T x, int lane) {
  if constexpr (TEAM == 1) return x;
  union { T value; u32 words[(sizeof(T) + 3) / 4]; } both;
  both.words[0] = 0;
  both.value = x;
#pragma unroll
  for (u32 k = 0; k < (sizeof(T) + 3) / 4; k++) {
    both.words[k] = __shfl_sync(team_mask<TEAM>(), both.words[k], lane, TEAM);
  }
  return both.value;
}

// Every thread gets the same total. A block needs room for one number from each of its warps.
template <int TEAM, class T, class Combine> inline T team_total(T x, u64* room, Combine combine) {
  constexpr int WIDTH = TEAM < 32 ? TEAM : 32;
  const int lane = threadIdx.x % WIDTH;
#pragma unroll
  for (int step = WIDTH / 2; step > 0; step /= 2) {
    const T other = from_lane<WIDTH>(x, lane ^ step);
    x = lane & step ? combine(other, x) : combine(x, other);
  }
  if constexpr (TEAM > 32) {
    if (lane == 0) room[threadIdx.x / 32] = word(x);
    __syncthreads();
    x = bitcast<T>(Bits<T>(room[lane % (TEAM / 32)]));
    x = team_total<TEAM / 32>(x, room, combine);
    __syncthreads();
  }
  return x;
}

// Atomically replaces an element by a function of it, through the word that holds it.
template <class T, class Change> inline void update(T* p, Change change) {
  Word<T>* const home = (Word<T>*)(u64(p) / sizeof(Word<T>) * sizeof(Word<T>));
  const u32 shift = u64(p) % sizeof(Word<T>) * 8;
  const Word<T> mask = Word<T>(Bits<T>(-1)) << shift;
  for (Word<T> seen = atomicOr(home, Word<T>(0));;) {
    const T changed = change(bitcast<T>(Bits<T>(seen >> shift)));
    const Word<T> wanted = (seen & ~mask) | word(changed) << shift;
    const Word<T> found = wanted == seen ? seen : atomicCAS(home, seen, wanted);
    if (found == seen) return;
    seen = found;
  }
}

template <class T> inline void accumulate(T* p, T x) {
  if constexpr (is_float<T>) atomicAdd(p, x);
  else if constexpr (sizeof(T) >= 4) atomicAdd((Word<T>*)p, word(x));
  else update(p, [=](T old) { return Add(old, x); });
}

// Of several writers of one element, the one with the highest number wins. It takes three launches.
template <class T> inline void replace(T* p, T x, u32* owner, u32 number, u64 pass) {
  if (pass == 0) atomicExch(owner, 0u);
  else if (pass == 1) atomicMax(owner, number);
  else if (*owner == number) *p = x;
}

// An unsigned number in the order of a sort: zeros are equal, and NaN is last.
template <class T> inline auto rank(T x) {
  if constexpr (is_half<T>) {
    return rank(cast<f32>(x));
  } else if constexpr (is<T, f8e4m3fn> || is<T, f8e5m2>) {
    const u32 size = x.bits & 0x7f;
    return size > T::EXTREME ? 0xffu : x.bits == size ? 0x80 + size : 0x80 - size;
  } else if constexpr (is_float<T>) {
    const Word<T> bits = x == 0 ? 0 : word(x);
    return x != x ? ~Word<T>(0) : bits & TOP_BIT<T> ? ~bits : bits | TOP_BIT<T>;
  } else {
    return Word<T>(word(x) ^ (is_signed<T> ? TOP_BIT<T> : 0));
  }
}

#endif  // FERRAX_PRELUDE
