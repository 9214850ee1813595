// A stable sort of records, each the ranks of an element's keys and then its position. Each line
// is padded to a whole number of runs with records that come last.
//
// `width` chooses the launch. At 0, a block sorts the runs in one tile of records. A positive one
// merges pairs of runs that long. At -1, the operands are gathered in the order found.
struct Record { u32 words[WORDS]; };

inline bool precedes(const Record& a, const Record& b) {
  bool before = false;
#pragma unroll
  for (int k = WORDS - 1; k >= 0; k--) before = a.words[k] == b.words[k] ? before : a.words[k] < b.words[k];
  return before;
}

inline void sort_runs(const Arrays& arrays, Record* to, Record* tile, i64 base) {
  for (int at = threadIdx.x; at < TILE; at += blockDim.x) {
    const i64 line = (base + at) / PADDED, position = (base + at) % PADDED;
    Record record;
    for (int k = 0; k < WORDS; k++) record.words[k] = ~0u;
    if (line < LINES && position < LENGTH) {
      read_keys(arrays, line, position, record.words);
      record.words[WORDS - 1] = u32(position);
    }
    tile[at] = record;
  }
  // A bitonic network in which every exchange puts the lesser record first.
  for (int size = 2; size <= RUN; size *= 2) {
    for (int step = size / 2; step > 0; step /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < TILE / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (step - 1));
        const int high = low ^ (2 * step == size ? size - 1 : step);
        const Record a = tile[low], b = tile[high];
        if (precedes(b, a)) tile[low] = b, tile[high] = a;
      }
    }
  }
  __syncthreads();
  for (int at = threadIdx.x; at < TILE && base + at < LINES * PADDED; at += blockDim.x) {
    to[base + at] = tile[at];
  }
}

// Writes MERGED records from `base` on, after a search for where they start in each run.
inline void merge(const Record* from, Record* to, i64 width, i64 base) {
  const i64 position = base % PADDED, done = position % (2 * width), left = PADDED - position + done;
  const i64 in_a = Min(width, left), in_b = Min(width, left - in_a);
  const Record *a = from + base - done, *b = a + in_a;
  i64 i = Max(done - in_b, 0LL);
  for (i64 most = Min(done, in_a); i < most;) {
    const i64 middle = (i + most) / 2;
    if (precedes(b[done - 1 - middle], a[middle])) most = middle; else i = middle + 1;
  }
  for (i64 k = 0, j = done - i; k < MERGED; k++) {
    const bool takes_b = i == in_a || (j < in_b && precedes(b[j], a[i]));
    to[base + k] = takes_b ? b[j++] : a[i++];
  }
}

inline void sort(const Arrays& arrays, Record* from, Record* to, i64 width, i64 first, i64 last) {
  __shared__ Record tile[TILE];
  const i64 item = first + i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (width == 0) {
    sort_runs(arrays, to, tile, (first + blockIdx.x) * TILE);
  } else if (item < last && width > 0) {
    merge(from, to, width, item * MERGED);
  } else if (item < last) {
    const i64 line = item / (LENGTH * INNER) * INNER + item % INNER;
    gather(arrays, line, from[line * PADDED + item / INNER % LENGTH].words[WORDS - 1], item);
  }
}
