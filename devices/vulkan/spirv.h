/* What a launch must know of SPIR-V, which Vulkan does not tell. Reading never leaves the code,
 * however damaged it is, but this is no validator. */
#ifndef MEGCORE_DEVICES_VULKAN_SPIRV_H_
#define MEGCORE_DEVICES_VULKAN_SPIRV_H_

#include "devices/vulkan/device.h"

#define MC_VK_FIXED UINT32_MAX

/* One of the binaries that a module's code has, one after another. */
typedef struct {
  const uint32_t* words;
  size_t count;
} mc_vk_binary;

/* The members of an entry point's push constants are its arguments. */
typedef struct {
  uint32_t count;
  uint32_t bytes; /* to the end of the last */
  uint32_t offsets[MEGCORE_MAX_LAUNCH_ARGUMENTS];
  megcoreBackendParameter_t parameters[MEGCORE_MAX_LAUNCH_ARGUMENTS];
  uint32_t block[3];
  uint32_t block_ids[3]; /* the specialization constant that replaces each, or MC_VK_FIXED */
} mc_vk_signature;

/* Finds the binary at the start of `count` words, and checks that the device can take it. */
megcoreStatus_t mc_vk_read_binary(const mc_vk_device* device, const uint32_t* words, size_t count,
                                  mc_vk_binary* binary);

bool mc_vk_has_entry_point(mc_vk_binary binary, const char* name);

/* Of an entry point that it has. Fails if that is beyond the device's limits. */
megcoreStatus_t mc_vk_read_signature(const mc_vk_device* device, mc_vk_binary binary,
                                     const char* name, mc_vk_signature* signature);

#endif
