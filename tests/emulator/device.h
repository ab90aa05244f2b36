/* What NVRTC gives a kernel. The matrix instructions follow the PTX manual's tables of fragments. */
#define __device__
#define __global__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("shared_memory")))
#define __launch_bounds__(threads, blocks) bounded() {} extern "C" const int most_threads = threads; extern "C" void

extern "C" {
struct Index { unsigned x; };
extern Index threadIdx, blockIdx;
extern const char *emulated_fault;
void wait_for_block();
const unsigned (*wait_for_warp(const unsigned *words, int count))[8]; /* every lane's words */
float expf(float), logf(float), powf(float, float), tanhf(float), sqrtf(float), truncf(float), fminf(float, float);
float fmaxf(float, float), ldexpf(float, int), rintf(float);

extern char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));
void poison_shared_memory() { for (volatile char *p = __start_shared_memory; p != __stop_shared_memory; p++) *p = -1; }
}

/* A GPU faults on a vector that is not aligned to its size. */
struct float4 {
  float x, y, z, w;
  float4() = default;
  float4(float x, float y, float z, float w) : x(x), y(y), z(z), w(w) {}
  float4(const float4 &other) : x(other.x), y(other.y), z(other.z), w(other.w) { other.check(); }
  void operator=(const float4 &other) { check(), x = other.x, y = other.y, z = other.z, w = other.w; }
  void check() const { if ((unsigned long long)this % 16) emulated_fault = "misaligned address"; }
};
static inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

static inline float fabsf(float x) { return __builtin_fabsf(x); }
static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static inline int atomicExch(int *p, int value) { return __atomic_exchange_n(p, value, __ATOMIC_RELAXED); }
static inline int atomicAdd(int *p, int value) { return (*p += value) - value; }
static inline void atomicMin(int *p, int value) { *p = value < *p ? value : *p; }
static inline void atomicMax(int *p, int value) { *p = value > *p ? value : *p; }
static inline void __syncthreads() { wait_for_block(); }

static inline void griddepcontrol_wait() {}
static inline void griddepcontrol_launch_dependents() {}

/* A copy to shared memory spoils its destination at once, and arrives only when its thread waits for it. */
static struct Copies { struct { float4 *to; const float4 *from; int group; } each[64]; int count, groups; } copies[1024];
static inline unsigned __cvta_generic_to_shared(const void *p) { return (const char *)p - __start_shared_memory; }
static inline void cp_async_cg_shared_global(unsigned address, const float4 *from, int bytes) {
  Copies &own = copies[threadIdx.x];
  float4 *const to = (float4 *)(__start_shared_memory + address);
  own.each[own.count++] = {to, from, own.groups};
  to->x = to->y = to->z = to->w = __int_as_float(-1);
}
static inline void cp_async_commit_group() { copies[threadIdx.x].groups++; }
static inline void cp_async_wait_group(int unfinished) {
  Copies &own = copies[threadIdx.x];
  int kept = 0;
  for (int i = 0; i < own.count; i++)
    if (own.each[i].group < own.groups - unfinished) *own.each[i].to = *own.each[i].from;
    else own.each[kept++] = own.each[i];
  own.count = kept;
}

static inline float __shfl_xor_sync(unsigned lanes, float x, int distance) {
  const unsigned word = __float_as_uint(x);
  if (lanes != 0xffffffffu) emulated_fault = "a shuffle of part of a warp";
  return __uint_as_float(wait_for_warp(&word, 1)[threadIdx.x % 32 ^ distance][0]);
}

static inline unsigned to_bf16(float x) {
  const unsigned word = __float_as_uint(x);
  return x != x ? 0x7fff : word + 0x7fff + (word >> 16 & 1) >> 16;
}
static inline float from_bf16(unsigned half) { return __uint_as_float(half << 16); }

static inline unsigned to_f16(float x) {
  const unsigned word = __float_as_uint(fabsf(x)), sign = __float_as_uint(x) >> 31 << 15;
  if (!(fabsf(x) < 65520)) return x != x ? 0x7fff : sign | 0x7c00;
  if (fabsf(x) < 0x1p-14f) return sign | (unsigned)rintf(fabsf(x) * 0x1p24f);
  return sign | word - (112 << 23) + 0xfff + (word >> 13 & 1) >> 13;
}
static inline float from_f16(unsigned half) {
  const int exponent = half >> 10 & 31, fraction = half & 1023;
  const float size = exponent == 31 ? __uint_as_float(0x7f800000 | fraction)
                     : exponent ? __uint_as_float(exponent + 112 << 23 | fraction << 13) : fraction * 0x1p-24f;
  return half & 0x8000 ? -size : size;
}

/* The first source goes into the upper half. */
static inline void cvt_rn_f16x2_f32(unsigned &to, float a, float b) { to = to_f16(a) << 16 | to_f16(b); }
static inline void cvt_rn_bf16x2_f32(unsigned &to, float a, float b) { to = to_bf16(a) << 16 | to_bf16(b); }

/* D = A B + C. Lane 4g + t holds, of A: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4); of B: (t, g), (t + 4, g); of C
   and D: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1). For 16-bit types, A's columns and B's rows count pairs. */
template <class Product>
static void mma(float *const d[4], const unsigned operands[6], const float c[4], Product product) {
  const unsigned (*lanes)[8] = wait_for_warp(operands, 6);
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; i++) {
    const int row = g + i / 2 * 8, column = 2 * t + i % 2;
    float sum = c[i];
    for (int k = 0; k < 8; k++)
      sum += product(lanes[row % 8 * 4 + k % 4][row / 8 + k / 4 * 2], lanes[column * 4 + k % 4][4 + k / 4]);
    *d[i] = sum;
  }
}

#define MMA(name, product) \
  static __attribute__((noinline)) void name(float &d0, float &d1, float &d2, float &d3, unsigned a0, unsigned a1, \
      unsigned a2, unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) { \
    float *const d[] = {&d0, &d1, &d2, &d3}; \
    const unsigned operands[] = {a0, a1, a2, a3, b0, b1}; \
    const float c[] = {c0, c1, c2, c3}; \
    mma(d, operands, c, [](unsigned a, unsigned b) { return product; }); \
  }
MMA(mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32, __uint_as_float(a & ~0x1fffu) * __uint_as_float(b & ~0x1fffu))
MMA(mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32, from_f16(a & 0xffff) * from_f16(b & 0xffff) + from_f16(a >> 16) * from_f16(b >> 16))
MMA(mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32, from_bf16(a & 0xffff) * from_bf16(b & 0xffff) + from_bf16(a >> 16) * from_bf16(b >> 16))


/* A warpgroup's product is each warp's own for every 8 columns, with B in shared memory: 8 columns by 16 bytes at a time.
   Its arguments are D, then A, B's descriptor, and whether D is added to. It runs at once, unlike the real one. */
static inline void nothing() {}
static inline void fence_proxy_async_shared_cta() {}
static inline void wgmma_fence_sync_aligned() {}
static inline void wgmma_commit_group_sync_aligned() {}
static inline void wgmma_wait_group_sync_aligned(int unfinished) {}
template <class Multiply>
static void wgmma(Multiply multiply, int columns, void *const *arguments) {
  float *const *const d = (float *const *)arguments;
  unsigned *const *const a = (unsigned *const *)arguments + columns / 2;
  const unsigned long long descriptor = *(unsigned long long *)a[4];
  const unsigned start = descriptor & 0x3fff, leading = descriptor >> 16 & 0x3fff, stride = descriptor >> 32 & 0x3fff;
  for (int j = 0; j < columns / 8; j++) {
    const unsigned *const b = (const unsigned *)__start_shared_memory + 4 * (start + j * stride) + threadIdx.x % 32;
    float c[4] = {};
    for (int i = 0; *a[5] && i < 4; i++) c[i] = *d[4 * j + i];
    multiply(*d[4 * j], *d[4 * j + 1], *d[4 * j + 2], *d[4 * j + 3], *a[0], *a[1], *a[2], *a[3], b[0], b[4 * leading], c[0], c[1], c[2], c[3]);
  }
}
#define WGMMA(n, k, type) \
  template <class... Arguments> \
  static void wgmma_mma_async_sync_aligned_m64n##n##k##_f32_##type##_##type(Arguments &&...arguments) { \
    void *const each[] = {(void *)&arguments...}; \
    wgmma(mma_sync_aligned_m16n8##k##_row_col_f32_##type##_##type##_f32, n, each); \
  }
#define WGMMAS(n) WGMMA(n, k8, tf32) WGMMA(n, k16, f16) WGMMA(n, k16, bf16)
WGMMAS(16) WGMMAS(32) WGMMAS(48) WGMMAS(64) WGMMAS(96) WGMMAS(128)
