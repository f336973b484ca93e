// The entry points for Vulkan. Arguments are push constants, and a range arrives as a reference.
// GLSL has one entry point at a time, so devices/vulkan/make_spirv.sh compiles this once for each.
#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_GOOGLE_include_directive : require

layout(local_size_x_id = 0) in;  // the launch's block[0]

layout(buffer_reference, buffer_reference_align = 4) buffer floats { float at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer ints { int at[]; };
#define const_floats floats
#define const_ints ints
#define AT(array, index) array.at[index]
#define FUNCTION
#define expf exp
#define sqrtf sqrt

#include "examples/network/sizes.h"
#include "examples/network/kernels.h"

#define ARGUMENTS layout(push_constant) uniform Arguments
#define THREAD int(gl_GlobalInvocationID.y), int(gl_GlobalInvocationID.x)

#if defined(ENTRY_embed)
ARGUMENTS { floats x, by_token, by_position; ints tokens, positions; };
void main() { embed_thread(THREAD, x, by_token, by_position, tokens, positions); }

#elif defined(ENTRY_rms_norm)
ARGUMENTS { floats y, x, gain; };
void main() { rms_norm_thread(THREAD, y, x, gain); }

#elif defined(ENTRY_matmul)
ARGUMENTS { floats y, x, weights; matmul_shape shape; };
void main() { matmul_thread(THREAD, y, x, weights, shape); }

#elif defined(ENTRY_store_kv)
ARGUMENTS { floats cache, kv; ints tables, positions; };
void main() { store_kv_thread(THREAD, cache, kv, tables, positions); }

#elif defined(ENTRY_attend)
ARGUMENTS { floats y, q, cache; ints tables, positions; };
void main() { attend_thread(THREAD, y, q, cache, tables, positions); }

#elif defined(ENTRY_advance)
ARGUMENTS { ints tokens, positions; floats logits; };
void main() { advance_thread(THREAD, tokens, positions, logits); }
#endif
