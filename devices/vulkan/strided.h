/* Copies between any two layouts in device memory, by the kernels in strided.comp. */
#ifndef MEGCORE_DEVICES_VULKAN_STRIDED_H_
#define MEGCORE_DEVICES_VULKAN_STRIDED_H_

#include "devices/vulkan/device.h"

/* Leaves device->strided null if the device cannot run the kernels. */
megcoreStatus_t mc_vk_start_strided(mc_vk_device* device);

megcoreStatus_t mc_vk_copy_strided(void* device, void* queue, const megcoreBackendStrided_t* copy);

#endif
