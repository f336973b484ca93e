/* The slots of graphs. A graph is command buffers that are recorded once, with any host functions
 * between them. */
#ifndef MEGCORE_DEVICES_VULKAN_GRAPH_H_
#define MEGCORE_DEVICES_VULKAN_GRAPH_H_

#include <megcore_backend.h>

uint64_t mc_vk_capture_of(void* device, void* queue);
megcoreStatus_t mc_vk_begin_capture(void* device, void* queue);
megcoreStatus_t mc_vk_end_capture(void* device, void* queue, void** graph);
megcoreStatus_t mc_vk_launch_graph(void* device, void* queue, void* graph, megcoreBackendRun_t run);
void mc_vk_destroy_graph(void* device, void* graph);
megcoreStatus_t mc_vk_capture_callback(void* device, void* queue, megcoreBackendNode_t function,
                                       void* user);
megcoreStatus_t mc_vk_watch_capture(void* device, void* queue, void (*gone)(void* user),
                                    void* user);

#endif
