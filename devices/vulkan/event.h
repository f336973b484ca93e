/* The slots of events. An event is a mark among a queue's steps, and a timed one also a query. */
#ifndef MEGCORE_DEVICES_VULKAN_EVENT_H_
#define MEGCORE_DEVICES_VULKAN_EVENT_H_

#include <megcore_backend.h>

megcoreStatus_t mc_vk_create_event(void* device, int timed, void** event);
void mc_vk_destroy_event(void* device, void* event);
megcoreStatus_t mc_vk_record_event(void* device, void* queue, void* event);
megcoreStatus_t mc_vk_enqueue_wait(void* device, void* queue, void* event);
megcoreStatus_t mc_vk_query_event(void* device, void* event);
megcoreStatus_t mc_vk_synchronize_event(void* device, void* event);
megcoreStatus_t mc_vk_elapsed(void* device, void* start, void* end, int64_t* nanoseconds);

#endif
