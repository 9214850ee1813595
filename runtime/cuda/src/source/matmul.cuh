// For what cuBLAS does not multiply. An item is an element of the result.
extern "C" __global__ void kernel(const Element* a, const Element* b, Output* out, i64 first, i64 last) {
  const i64 item = first + i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (item >= last) return;
  a += row(item);
  b += column(item);
  Total total{};
  for (i64 k = 0; k < TERMS; k++) {
    total = Add(total, Mul(cast<Total>(a[k * A_STEP]), cast<Total>(b[k * B_STEP])));
  }
  out[item] = cast<Output>(total);
}
