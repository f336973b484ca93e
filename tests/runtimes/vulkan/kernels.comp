// Functions for module_test.cc. After a change, run devices/vulkan/make_spirv.sh.
#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };

#if defined(ENTRY_values)
struct Pair {
  uint64_t wide;
  uint narrow;
};
layout(local_size_x = 4, local_size_y = 2) in;
layout(push_constant) uniform Arguments {
  uint first;
  Words dst;
  Pair pair;
  uvec4 four;
  uint three[3];
  uint64_t address;
};
void main() {
  const uint all[] = {first, uint(pair.wide >> 32), pair.narrow, four.x, four.w, three[0], three[2],
                      address == 0 ? 0 : Words(address).at[0]};
  dst.at[gl_LocalInvocationIndex] = all[gl_LocalInvocationIndex];
}

#elif defined(ENTRY_nothing)
layout(local_size_x_id = 7, local_size_y = 2) in;
void main() {}

#elif defined(ENTRY_many_arguments)
layout(push_constant) uniform Arguments { Words dst; uint values[31]; };
void main() { dst.at[0] = values[30]; }

#elif defined(ENTRY_matrix)
layout(push_constant) uniform Arguments { Words dst; mat2 value; };
void main() { dst.at[0] = uint(value[0][0]); }

#elif defined(ENTRY_wide_block)
layout(local_size_x = 16, local_size_y = 16) in;
void main() {}

#elif defined(ENTRY_much_shared)
shared uint words[4097];
void main() { words[gl_LocalInvocationIndex] = 1; }
#endif
