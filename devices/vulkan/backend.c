/* The table of the Vulkan plugin. schedule.h says how its queues share the device's. */
#include <string.h>

#include "devices/vulkan/copy.h"
#include "devices/vulkan/event.h"
#include "devices/vulkan/graph.h"
#include "devices/vulkan/memory.h"
#include "devices/vulkan/module.h"
#include "devices/vulkan/queue.h"
#include "devices/vulkan/strided.h"

static const megcoreVulkanContext_t* get_context(void* device) {
  return &((mc_vk_device*)device)->context;
}

static void use_queue(void* device, void (*function)(VkQueue queue, void* user), void* user) {
  mc_vk_device* self = device;
  pthread_mutex_lock(&self->lock);
  function(self->context.queue, user);
  pthread_mutex_unlock(&self->lock);
}

static const void* extension(const char* name) {
  static const megcoreVulkanTable_t interop = {.structSize = sizeof interop,
                                               .offerContext = mc_vk_offer_context,
                                               .getContext = get_context,
                                               .getBuffer = mc_vk_find_buffer,
                                               .useQueue = use_queue,
                                               .getCommands = mc_vk_get_commands};
  return strcmp(name, "interop") == 0 ? &interop : NULL;
}

const megcoreBackend_t* megcorePluginEntry(const megcoreBackendServices_t* services) {
  static const megcoreBackend_t table = {
      .structSize = sizeof table,
      .abi = MEGCORE_BACKEND_ABI,
      .name = "vulkan",
      .count = mc_vk_count,
      .open = mc_vk_open,
      .close = mc_vk_close,
      .allocate = mc_vk_allocate,
      .free = mc_vk_free,
      .copy = mc_vk_copy,
      .describe = mc_vk_describe,
      .extension = extension,
      .allocateHost = mc_vk_allocate_host,
      .freeHost = mc_vk_free_host,
      .fill = mc_vk_fill,
      .createQueue = mc_vk_create_queue,
      .destroyQueue = mc_vk_destroy_queue,
      .synchronizeQueue = mc_vk_synchronize_queue,
      .enqueueCopy = mc_vk_enqueue_copy,
      .createEvent = mc_vk_create_event,
      .destroyEvent = mc_vk_destroy_event,
      .recordEvent = mc_vk_record_event,
      .enqueueWait = mc_vk_enqueue_wait,
      .queryEvent = mc_vk_query_event,
      .synchronizeEvent = mc_vk_synchronize_event,
      .enqueueFill = mc_vk_enqueue_fill,
      .enqueueCallback = mc_vk_enqueue_callback,
      .elapsed = mc_vk_elapsed,
      .importQueue = mc_vk_import_queue,
      .exportQueue = mc_vk_export_queue,
      .enter = mc_vk_enter,
      .copy2D = mc_vk_copy_2d,
      .copyBatch = mc_vk_copy_batch,
      .copyStrided = mc_vk_copy_strided,
      .loadModule = mc_vk_load_module,
      .unloadModule = mc_vk_unload_module,
      .getFunction = mc_vk_get_function,
      .launch = mc_vk_launch,
      .captureOf = mc_vk_capture_of,
      .beginCapture = mc_vk_begin_capture,
      .endCapture = mc_vk_end_capture,
      .launchGraph = mc_vk_launch_graph,
      .destroyGraph = mc_vk_destroy_graph,
      .captureCallback = mc_vk_capture_callback,
      .watchCapture = mc_vk_watch_capture,
  };
  mc_vk_core = services;
  return &table;
}
