// Running totals. An item is one chunk of one line, and a team goes along it. A first launch finds
// the total of each chunk but the last, and the one that is `finishing` starts from those.

// The total of each lane's `x` and all before it. Keeps that of the first `count` lanes.
struct Running {
  Total carry;
  bool started;

  Total add(Total x, int lane, i64 count) {
#pragma unroll
    for (int step = 1; step < TEAM; step *= 2) {
      const Total before = from_lane<TEAM>(x, Max(lane - step, 0));
      if (lane >= step) x = combine(before, x);
    }
    if (started) x = combine(carry, x);
    carry = from_lane<TEAM>(x, int(Min(count, i64(TEAM))) - 1);
    started = true;
    return x;
  }
};

extern "C" __global__ void kernel(
    const Element* from, Element* to, Total* totals, u64 finishing, i64 first, i64 last) {
  const i64 item = first + (i64(blockIdx.x) * blockDim.x + threadIdx.x) / TEAM;
  if (item >= last) return;
  const int lane = threadIdx.x % TEAM;
  const i64 line = item % LINES, chunk = item / LINES, end = Min((chunk + 1) * CHUNK, LENGTH);
  from += start(line);
  to += line / INNER * LENGTH * INNER + line % INNER;
  Running running{};
  for (i64 at = 0; finishing && at < chunk; at += TEAM) {
    running.add(totals[Min(at + lane, chunk - 1) * LINES + line], lane, chunk - at);
  }
  for (i64 at = chunk * CHUNK; at < end; at += AHEAD * TEAM) {
    Element ahead[AHEAD];
#pragma unroll
    for (int k = 0; k < AHEAD; k++) {
      const i64 own = Min(at + k * TEAM + lane, end - 1);
      ahead[k] = from[(REVERSE ? LENGTH - 1 - own : own) * STEP];
    }
#pragma unroll
    for (int k = 0; k < AHEAD; k++) {
      const i64 left = end - at - k * TEAM, own = at + k * TEAM + lane;
      if (left <= 0) break;
      const Total total = running.add(cast<Total>(ahead[k]), lane, left);
      if (finishing && lane < left) to[(REVERSE ? LENGTH - 1 - own : own) * INNER] = cast<Element>(total);
    }
  }
  if (!finishing && lane == 0) totals[item] = running.carry;
}
