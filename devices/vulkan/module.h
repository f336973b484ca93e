/* SPIR-V modules. A function has one pipeline for each shape of block that it is launched with. */
#ifndef MEGCORE_DEVICES_VULKAN_MODULE_H_
#define MEGCORE_DEVICES_VULKAN_MODULE_H_

#include "devices/vulkan/device.h"

typedef struct {
  VkPipeline pipeline;
  uint32_t grid[3];
  uint32_t bytes;
  unsigned char constants[MC_VK_MAX_ARGUMENT_BYTES];
} mc_vk_dispatch;

/* Creates the pipeline layout that all functions share. */
megcoreStatus_t mc_vk_start_modules(mc_vk_device* device);

megcoreStatus_t mc_vk_load_module(void* device, const megcoreBackendCode_t* code, void** module);
void mc_vk_unload_module(void* device, void* module);
megcoreStatus_t mc_vk_get_function(void* device, void* module, const char* name,
                                   megcoreBackendFunction_t* found);
megcoreStatus_t mc_vk_launch(void* device, void* queue, const megcoreBackendLaunch_t* launch);

/* The two halves of a launch. The first may compile, and the second is an mc_vk_recorder. */
megcoreStatus_t mc_vk_prepare_dispatch(mc_vk_device* device, const megcoreBackendLaunch_t* launch,
                                       mc_vk_dispatch* dispatch);
void mc_vk_record_dispatch(mc_vk_device* device, VkCommandBuffer commands, const void* dispatch);

#endif
