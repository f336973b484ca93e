/* The slots that are Vulkan's transfer commands. */
#ifndef MEGCORE_DEVICES_VULKAN_COPY_H_
#define MEGCORE_DEVICES_VULKAN_COPY_H_

#include <megcore_backend.h>

megcoreStatus_t mc_vk_copy(void* device, const megcoreBackendCopy_t* copy,
                           const megcoreParallel_t* parallel);
megcoreStatus_t mc_vk_enqueue_copy(void* device, void* queue, const megcoreBackendCopy_t* copy);
megcoreStatus_t mc_vk_copy_2d(void* device, void* queue, const megcoreBackendCopy2D_t* copy);
megcoreStatus_t mc_vk_copy_batch(void* device, void* queue, const megcoreBackendCopy_t* copies,
                                 size_t count);
megcoreStatus_t mc_vk_fill(void* device, const megcoreBackendFill_t* fill,
                           const megcoreParallel_t* parallel);
megcoreStatus_t mc_vk_enqueue_fill(void* device, void* queue, const megcoreBackendFill_t* fill);

#endif
