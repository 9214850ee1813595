// Copies an array into row-major order. An item is an element.
extern "C" __global__ void kernel(const Element* from, Element* to, i64 first, i64 last) {
  const i64 item = first + i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (item < last) to[item] = from[position(item)];
}
