// The function of device_code.h, for Vulkan. After a change, run devices/vulkan/make_spirv.sh.
#version 450
#extension GL_EXT_buffer_reference : require

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Arguments {
  Words dst, src;
  uint factor, count;
};

void main() {
  const uvec3 id = gl_GlobalInvocationID, size = gl_NumWorkGroups * gl_WorkGroupSize;
  const uint i = id.x + size.x * (id.y + size.y * id.z);
  if (i < count) dst.at[i] = src.at[i] * factor + i;
}
