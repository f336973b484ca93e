/* What one thread of each kernel does, in the part that C, OpenCL C, CUDA and GLSL have in common.
 * A thread has a row, which is a sequence, and a column, which may lie past the row's end. Threads
 * share nothing, so they repeat sums that a fast kernel would share.
 * After a change, run tools/gpu/make_ptx.sh and devices/vulkan/make_spirv.sh. */
#ifndef EXAMPLES_NETWORK_KERNELS_H_
#define EXAMPLES_NETWORK_KERNELS_H_

#if defined(__OPENCL_VERSION__) /* code.c puts sizes.h in front */
#define FUNCTION static
#define GLOBAL global
#define expf exp
#define sqrtf sqrt
#elif !defined(GL_core_profile)
#include <math.h>

#include "examples/network/sizes.h"
#define GLOBAL
#if defined(__CUDACC__)
#define FUNCTION static __device__
#else
#define FUNCTION static inline
#endif
#endif

/* GLSL has no pointers, so kernels.comp defines these in its own way. */
#if !defined(GL_core_profile)
typedef GLOBAL float* floats;
typedef GLOBAL const float* const_floats;
typedef GLOBAL int* ints;
typedef GLOBAL const int* const_ints;
typedef struct matmul_shape matmul_shape;
#define AT(array, index) (array)[index]
#endif

struct matmul_shape {
  int columns, depth;
  int relu, add; /* whether to clamp the product at 0, and to add it to what is there */
};

FUNCTION void embed_thread(int row, int column, floats x, const_floats by_token,
                           const_floats by_position, const_ints tokens, const_ints positions) {
  if (column >= WIDTH) return;
  const int position = AT(positions, row);
  const int token = AT(tokens, row * LENGTH + position);
  AT(x, row * WIDTH + column) =
      AT(by_token, token * WIDTH + column) + AT(by_position, position * WIDTH + column);
}

FUNCTION void rms_norm_thread(int row, int column, floats y, const_floats x, const_floats gain) {
  if (column >= WIDTH) return;
  float squares = 0;
  for (int i = 0; i < WIDTH; ++i) squares += AT(x, row * WIDTH + i) * AT(x, row * WIDTH + i);
  AT(y, row * WIDTH + column) =
      AT(x, row * WIDTH + column) * AT(gain, column) / sqrtf(squares / WIDTH + 1e-5f);
}

FUNCTION void matmul_thread(int row, int column, floats y, const_floats x, const_floats weights,
                            matmul_shape shape) {
  if (column >= shape.columns) return;
  float sum = 0;
  for (int i = 0; i < shape.depth; ++i)
    sum += AT(x, row * shape.depth + i) * AT(weights, i * shape.columns + column);
  if (shape.relu != 0 && sum < 0) sum = 0;
  if (shape.add != 0) sum += AT(y, row * shape.columns + column);
  AT(y, row * shape.columns + column) = sum;
}

/* Where the cache has the key of a sequence's token. Its value is WIDTH further. */
FUNCTION int find_key(const_ints tables, int row, int position) {
  const int page = AT(tables, row * TABLE_SIZE + position / PAGE_TOKENS);
  return (page * PAGE_TOKENS + position % PAGE_TOKENS) * 2 * WIDTH;
}

/* Here and below, `kv` and `q` are columns of a matrix that is 3 * WIDTH wide. */
FUNCTION void store_kv_thread(int row, int column, floats cache, const_floats kv, const_ints tables,
                              const_ints positions) {
  if (column >= 2 * WIDTH) return;
  AT(cache, find_key(tables, row, AT(positions, row)) + column) = AT(kv, row * 3 * WIDTH + column);
}

/* The softmax takes one pass: the sums are scaled down whenever a higher score turns up. */
FUNCTION void attend_thread(int row, int column, floats y, const_floats q, const_floats cache,
                            const_ints tables, const_ints positions) {
  if (column >= WIDTH) return;
  const int head = column - column % HEAD_SIZE;
  float highest = -1e30f, total = 0, sum = 0;
  for (int position = 0; position <= AT(positions, row); ++position) {
    const int key = find_key(tables, row, position);
    float score = 0;
    for (int i = head; i < head + HEAD_SIZE; ++i)
      score += AT(q, row * 3 * WIDTH + i) * AT(cache, key + i);
    score /= sqrtf(HEAD_SIZE * 1.0f);
    const float top = score > highest ? score : highest;
    const float scale = expf(highest - top), weight = expf(score - top);
    total = total * scale + weight;
    sum = sum * scale + weight * AT(cache, key + WIDTH + column);
    highest = top;
  }
  AT(y, row * WIDTH + column) = sum / total;
}

FUNCTION void advance_thread(int row, int column, ints tokens, ints positions,
                             const_floats logits) {
  if (column >= 1) return;
  int best = 0;
  for (int i = 1; i < VOCABULARY; ++i) {
    if (AT(logits, row * VOCABULARY + i) > AT(logits, row * VOCABULARY + best)) best = i;
  }
  const int next = row * LENGTH + ++AT(positions, row);
  if (AT(tokens, next) == NO_TOKEN) AT(tokens, next) = best;
}

#endif
