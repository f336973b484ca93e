// Copies between two layouts: `units` with a thread for each unit, and `tiles` with a block for
// each square of the first two axes. After a change, run devices/vulkan/make_spirv.sh.
#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

const uint THREADS = 128, TILE = 32;
layout(local_size_x = THREADS) in;

struct Axis {
  uint64_t size;
  uint64_t dst_stride, src_stride;  // a negative one wraps around, as the address does
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Axes { Axis at[]; };
layout(buffer_reference, buffer_reference_align = 1) buffer Unit1 { uint8_t value; };
layout(buffer_reference, buffer_reference_align = 2) buffer Unit2 { uint16_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Unit4 { uint value; };
layout(buffer_reference, buffer_reference_align = 8) buffer Unit8 { uvec2 value; };
layout(buffer_reference, buffer_reference_align = 16) buffer Unit16 { uvec4 value; };

layout(push_constant) uniform Arguments {
  uint64_t dst, src;
  Axes axes;
  uint64_t count;  // of units, or of tiles
  uint unit, rank;
};

uint load(uint64_t at) {
  if (unit == 1) return uint(Unit1(at).value);
  if (unit == 2) return uint(Unit2(at).value);
  return Unit4(at).value;
}

void store(uint64_t at, uint value) {
  if (unit == 1) Unit1(at).value = uint8_t(value);
  if (unit == 2) Unit2(at).value = uint16_t(value);
  if (unit == 4) Unit4(at).value = value;
}

// Divides `index` by `size`, and returns the remainder. GPUs divide 64 bits very slowly.
uint64_t split(inout uint64_t index, uint64_t size) {
  const uint64_t whole = index;
  if (((whole | size) >> 32) == 0) {
    index = uint(whole) / uint(size);
  } else {
    index = whole / size;
  }
  return whole - index * size;
}

// Moves both addresses to position `index` of the axes from `first` on.
void walk(uint64_t index, uint first, inout uint64_t to, inout uint64_t from) {
  for (uint i = first; i < rank; ++i) {
    const uint64_t position = split(index, axes.at[i].size);
    to += position * axes.at[i].dst_stride;
    from += position * axes.at[i].src_stride;
  }
}

uint64_t block_number() {
  return uint64_t(gl_WorkGroupID.y) * gl_NumWorkGroups.x + gl_WorkGroupID.x;
}

#ifdef ENTRY_units
void main() {
  const uint64_t index = block_number() * THREADS + gl_LocalInvocationID.x;
  if (index >= count) return;
  uint64_t to = dst, from = src;
  walk(index, 0, to, from);
  if (unit == 16) {
    Unit16(to).value = Unit16(from).value;
  } else if (unit == 8) {
    Unit8(to).value = Unit8(from).value;
  } else {
    store(to, load(from));
  }
}
#endif

#ifdef ENTRY_tiles
shared uint tile[TILE][TILE + 1];  // the odd pitch spreads a column over the banks

// Neighbouring threads read along axis 1, and write along axis 0.
void main() {
  uint64_t index = block_number();
  if (index >= count) return;
  const uint64_t width = axes.at[0].size, height = axes.at[1].size;
  const uint64_t x = split(index, (width + TILE - 1) / TILE) * TILE;
  const uint64_t y = split(index, (height + TILE - 1) / TILE) * TILE;
  uint64_t to = dst, from = src;
  walk(index, 2, to, from);

  const uint lane = gl_LocalInvocationID.x % TILE, first = gl_LocalInvocationID.x / TILE;
  from += (y + lane) * axes.at[1].src_stride;
  for (uint i = first; i < TILE; i += THREADS / TILE) {
    if (x + i < width && y + lane < height)
      tile[i][lane] = load(from + (x + i) * axes.at[0].src_stride);
  }
  barrier();
  to += (x + lane) * axes.at[0].dst_stride;
  for (uint i = first; i < TILE; i += THREADS / TILE) {
    if (x + lane < width && y + i < height)
      store(to + (y + i) * axes.at[1].dst_stride, tile[lane][i]);
  }
}
#endif
