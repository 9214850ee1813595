// cuBLAS's two general products, by their definitions: column-major, with its rules for arguments.

struct Blas { Stream* stream = nullptr; char* workspace = nullptr; };
enum { REAL_32 = 0, REAL_64 = 1, REAL_16 = 2, COMPLEX_32 = 4, COMPLEX_64 = 5, REAL_BRAIN = 14 };
enum { COMPUTE_32 = 68, COMPUTE_64 = 70, COMPUTE_TENSOR_FLOAT = 77, BLAS_INVALID = 7, BLAS_UNSUPPORTED = 15 };
using Number = std::complex<double>;

int width_of(int type) { return type == COMPLEX_64 ? 16 : type == REAL_64 || type == COMPLEX_32 ? 8 : type == REAL_32 ? 4 : 2; }

// Rounds to nearest, to a significand of this many bits.
double rounded(double x, int bits) {
  int exponent;
  const double fraction = frexp(x, &exponent);
  return ldexp(rint(ldexp(fraction, bits)), exponent - bits);
}

Number read_number(const void* p, int type) {
  const uint32_t brain = type == REAL_BRAIN ? *(uint16_t*)p << 16 : 0;
  float single;
  switch (type) {
    case REAL_16: return half_to_float(*(uint16_t*)p);
    case REAL_BRAIN: return memcpy(&single, &brain, 4), single;
    case REAL_32: return *(float*)p;
    case REAL_64: return *(double*)p;
    case COMPLEX_32: return *(std::complex<float>*)p;
    default: return *(Number*)p;
  }
}

void write_number(void* p, int type, Number x) {
  const float brain = rounded(x.real(), 8);
  switch (type) {
    case REAL_16: *(uint16_t*)p = float_to_half(x.real()); break;
    case REAL_BRAIN: memcpy(p, (char*)&brain + 2, 2); break;
    case REAL_32: *(float*)p = x.real(); break;
    case REAL_64: *(double*)p = x.real(); break;
    case COMPLEX_32: *(std::complex<float>*)p = x; break;
    default: *(Number*)p = x;
  }
}

API int cublasCreate_v2(Blas** made) {
  IN_CONTEXT;
  return *made = new Blas, 0;
}

API int cublasSetMathMode(Blas*, int mode) { return mode == 16 ? 0 : BLAS_INVALID; }
API int cublasSetStream_v2(Blas* blas, Stream* stream) { return *blas = {stream, nullptr}, 0; }

API int cublasSetWorkspace_v2(Blas* blas, char* address, size_t bytes) {
  CALL;
  return blas->workspace = address, uintptr_t(address) % 256 || !holder(address, bytes) ? BLAS_INVALID : 0;
}

API int cublasGemmStridedBatchedEx(
    Blas* blas, int flip_a, int flip_b, int m, int n, int k, const void* alpha,
    char* a, int type, int lda, long long stride_a, char* b, int type_b, int ldb, long long stride_b,
    const void* beta, char* c, int type_c, int ldc, long long stride_c, int batch, int compute, int algorithm) {
  Stream* stream = blas->stream;
  ON_STREAM;
  const bool is_double = type == REAL_64 || type == COMPLEX_64, is_complex = type == COMPLEX_32 || type == COMPLEX_64;
  const int width = width_of(type), factor = is_complex || is_double ? type : REAL_32;
  const bool coarse = compute == COMPUTE_TENSOR_FLOAT && width > 2 && !is_double;
  const bool widens = width == 2 && type_c == REAL_32;
  const int width_c = width_of(type_c);
  if (type_b != type || (type_c != type && !widens) || (!coarse && compute != (is_double ? COMPUTE_64 : COMPUTE_32))) return BLAS_UNSUPPORTED;
  if (type == REAL_BRAIN && stream->device && setting("EMULATED_SECOND_GPU", 75) < 80) return BLAS_UNSUPPORTED;
  if (lda < (flip_a ? k : m) || ldb < (flip_b ? n : k) || ldc < m || algorithm != -1 || !blas->workspace) return BLAS_INVALID;
  if ((uintptr_t(a) | uintptr_t(b)) % width || uintptr_t(c) % width_c) return BLAS_INVALID;
  if (read_number(alpha, factor) != 1.0 || read_number(beta, factor) != 0.0) return BLAS_UNSUPPORTED;
  stream->add([=, device = stream->device] {
    auto holds = [&](char* first, long rows, long columns, long leading, long stride, int bytes) {
      return in_bounds(first, ((batch - 1) * stride + (columns - 1) * leading + rows) * bytes, device, "a matrix");
    };
    if (!holds(a, flip_a ? k : m, flip_a ? m : k, lda, stride_a, width) || !holds(b, flip_b ? n : k, flip_b ? k : n, ldb, stride_b, width) ||
        !holds(c, m, n, ldc, stride_c, width_c)) return;
    auto at = [&](char* first, long offset) {
      const Number x = read_number(first + offset * width, type);
      return coarse ? Number(rounded(x.real(), 11), rounded(x.imag(), 11)) : x;
    };
    for (long each = 0; each < batch; each++) for (long j = 0; j < n; j++) for (long i = 0; i < m; i++) {
      Number total = 0;
      for (long l = 0; l < k; l++) {
        const Number x = at(a, each * stride_a + (flip_a ? i * lda + l : l * lda + i));
        const Number y = at(b, each * stride_b + (flip_b ? l * ldb + j : j * ldb + l));
        total += is_complex ? x * y : x.real() * y.real();
      }
      write_number(c + (each * stride_c + j * ldc + i) * width_c, type_c, total);
    }
  });
  return 0;
}

API int cublasGemmEx(
    Blas* blas, int flip_a, int flip_b, int m, int n, int k, const void* alpha, char* a, int type, int lda,
    char* b, int type_b, int ldb, const void* beta, char* c, int type_c, int ldc, int compute, int algorithm) {
  return cublasGemmStridedBatchedEx(blas, flip_a, flip_b, m, n, k, alpha, a, type, lda, 0, b, type_b, ldb, 0,
                                    beta, c, type_c, ldc, 0, 1, compute, algorithm);
}
