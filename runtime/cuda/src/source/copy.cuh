// An item is 16 bytes, or what is left of them.
extern "C" __global__ void kernel(const u8* from, u8* to, i64 bytes, i64 first, i64 last) {
  const i64 item = first + i64(blockIdx.x) * blockDim.x + threadIdx.x, at = 16 * item;
  if (item >= last) return;
  if (at + 16 <= bytes && (u64(from) | u64(to)) % 16 == 0) {
    *(Pack<u32, 4>*)(to + at) = *(const Pack<u32, 4>*)(from + at);
  } else {
    for (i64 k = at; k < Min(at + 16, bytes); k++) to[k] = from[k];
  }
}
