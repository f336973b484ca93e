/* The slots of queues, and how commands get onto one. */
#ifndef MEGCORE_DEVICES_VULKAN_QUEUE_H_
#define MEGCORE_DEVICES_VULKAN_QUEUE_H_

#include "devices/vulkan/schedule.h"

/* Records one command. It runs with the device's lock. */
typedef void (*mc_vk_recorder)(mc_vk_device* device, VkCommandBuffer commands, const void* what);

/* Puts a command on the queue, or into its capture. With a null queue it has run on return. */
megcoreStatus_t mc_vk_run(mc_vk_device* device, mc_vk_queue* queue, mc_vk_recorder record,
                          const void* what);

/* The same on a queue, for a caller that holds the device's lock. */
megcoreStatus_t mc_vk_add_command(mc_vk_queue* queue, mc_vk_recorder record, const void* what);

/* Puts a step with a host function on the queue, or into its capture. */
megcoreStatus_t mc_vk_add_host_function(mc_vk_queue* queue, mc_vk_step step);

megcoreStatus_t mc_vk_create_queue(void* device, void** queue);
void mc_vk_destroy_queue(void* device, void* queue);
megcoreStatus_t mc_vk_synchronize_queue(void* device, void* queue);
megcoreStatus_t mc_vk_enqueue_callback(void* device, void* queue, megcoreBackendCallback_t callback,
                                       void* user);
megcoreStatus_t mc_vk_import_queue(void* device, const megcoreNativeQueue_t* native, void** queue);
void mc_vk_export_queue(void* device, void* queue, megcoreNativeQueue_t* native);
megcoreStatus_t mc_vk_enter(void* device, void* queue, megcoreStatus_t (*function)(void* user),
                            void* user);

/* See megcoreVulkanTable_t. */
megcoreStatus_t mc_vk_get_commands(VkCommandBuffer* commands, void** device);

megcoreStatus_t mc_vk_refuse_in_capture(const char* what);

#endif
