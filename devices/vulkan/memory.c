#include "devices/vulkan/memory.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum {
  LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
  VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
  COHERENT = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
  CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

/* ---- Memory types. A higher score is better, and 0 is of no use ---- */

typedef uint64_t (*scorer)(uint32_t flags, uint64_t heap_mib);

static uint64_t has(uint32_t flags, uint32_t wanted) {
  return (flags & wanted) == wanted;
}

/* The card's own memory, and not the small window onto it that the host can map. */
static uint64_t score_for_discrete(uint32_t flags, uint64_t heap_mib) {
  return has(flags, LOCAL) << 62 | heap_mib << 2 | !has(flags, VISIBLE) << 1 | 1;
}

/* All heaps are the same chips, and the one that is called local may be a small part of them. */
static uint64_t score_for_integrated(uint32_t flags, uint64_t heap_mib) {
  return heap_mib << 4 | has(flags, LOCAL) << 3 | has(flags, VISIBLE | CACHED) << 2 |
         has(flags, COHERENT) << 1 | 1;
}

/* Programs write pinned memory at any time, next to bytes that the device is writing. Flushing and
 * invalidating whole atoms would lose one or the other, so it must be coherent. Every driver has
 * such a type. The host reads memory that is not cached many times more slowly. */
static uint64_t score_for_pinned(uint32_t flags, uint64_t heap_mib) {
  if (!has(flags, VISIBLE | COHERENT)) return 0;
  return has(flags, CACHED) << 62 | !has(flags, LOCAL) * (1ULL << 61) | heap_mib << 1 | 1;
}

static uint32_t best_type(const mc_vk_device* device, uint32_t allowed, scorer score) {
  uint32_t best = 0;
  uint64_t highest = 0;
  for (uint32_t i = 0; i < device->memory.memoryTypeCount; ++i) {
    const VkMemoryType type = device->memory.memoryTypes[i];
    /* Other flags mark memory for special uses, such as protected content. */
    if (!(allowed >> i & 1) || (type.propertyFlags & ~(LOCAL | VISIBLE | COHERENT | CACHED)))
      continue;
    const uint64_t points =
        score(type.propertyFlags, device->memory.memoryHeaps[type.heapIndex].size >> 20);
    if (points > highest) best = i, highest = points;
  }
  return best;
}

static megcoreStatus_t create_buffer(mc_vk_device* device, size_t size, VkBuffer* buffer,
                                     VkMemoryRequirements* needs) {
  const VkBufferCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = size,
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  const VkResult result = vkCreateBuffer(device->handle, &info, NULL, buffer);
  if (result == VK_SUCCESS) vkGetBufferMemoryRequirements(device->handle, *buffer, needs);
  return mc_vk_check(result, "vkCreateBuffer");
}

megcoreStatus_t mc_vk_start_memory(mc_vk_device* device) {
  /* Buffers of one usage all take the same types. */
  VkBuffer probe;
  VkMemoryRequirements needs = {0};
  const megcoreStatus_t status = create_buffer(device, 1, &probe, &needs);
  if (status != megcoreSuccess) return status;
  vkDestroyBuffer(device->handle, probe, NULL);

  vkGetPhysicalDeviceMemoryProperties(device->listed, &device->memory);
  const VkPhysicalDeviceType kind = device->properties.deviceType;
  const bool is_integrated =
      kind == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU || kind == VK_PHYSICAL_DEVICE_TYPE_CPU;
  device->device_type = best_type(device, needs.memoryTypeBits,
                                  is_integrated ? score_for_integrated : score_for_discrete);
  device->pinned_type = best_type(device, needs.memoryTypeBits, score_for_pinned);
  const uint32_t flags = device->memory.memoryTypes[device->device_type].propertyFlags;
  device->is_mapped = is_integrated && has(flags, VISIBLE | CACHED);
  mc_vk_core->log(megcoreLogInfo, "vulkan: %s takes memory type %u for the device and %u as pinned",
                  device->properties.deviceName, device->device_type, device->pinned_type);
  return mc_vk_allocate(device, MC_VK_SCRATCH_BYTES, (void**)&device->scratch);
}

/* ---- How much there is ---- */

static bool has_extension(VkPhysicalDevice physical, const char* name) {
  uint32_t count = 0;
  vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
  VkExtensionProperties* all = calloc(count + 1, sizeof *all);
  bool found = false;
  if (all != NULL && vkEnumerateDeviceExtensionProperties(physical, NULL, &count, all) >= 0) {
    for (uint32_t i = 0; i < count; ++i) found |= strcmp(all[i].extensionName, name) == 0;
  }
  free(all);
  return found;
}

void mc_vk_measure_memory(mc_vk_device* device, size_t* free_bytes, size_t* total_bytes) {
  const uint32_t heap = device->memory.memoryTypes[device->device_type].heapIndex;
  *total_bytes = device->memory.memoryHeaps[heap].size;
  pthread_mutex_lock(&device->memory_lock);
  *free_bytes = *total_bytes - device->heap_use[heap];
  pthread_mutex_unlock(&device->memory_lock);

  /* The budget allows for other processes. A CPU driver's is only the host's free memory. */
  if (device->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ||
      !has_extension(device->listed, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)) {
    return;
  }
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 properties = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, .pNext = &budget};
  vkGetPhysicalDeviceMemoryProperties2(device->listed, &properties);
  const VkDeviceSize used = mc_vk_min(budget.heapUsage[heap], budget.heapBudget[heap]);
  *free_bytes = mc_vk_min(*free_bytes, budget.heapBudget[heap] - used);
}

/* Drivers need not refuse what is past their limits, so it is counted here. */
static megcoreStatus_t take_room(mc_vk_device* device, uint32_t heap, VkDeviceSize size) {
  const uint32_t most = device->properties.limits.maxMemoryAllocationCount;
  megcoreStatus_t status = megcoreSuccess;
  pthread_mutex_lock(&device->memory_lock);
  const VkDeviceSize left = device->memory.memoryHeaps[heap].size - device->heap_use[heap];
  if (device->allocations == most) {
    status = mc_vk_core->fail(megcoreErrorMemoryAllocation,
                              "the device allows %u allocations at a time; megcoreMallocAsync cuts "
                              "many blocks from each",
                              most);
  } else if (size > left) {
    status = mc_vk_core->fail(megcoreErrorMemoryAllocation, "memory heap %u has %zu bytes left",
                              heap, (size_t)left);
  } else {
    ++device->allocations;
    device->heap_use[heap] += size;
  }
  pthread_mutex_unlock(&device->memory_lock);
  return status;
}

/* ---- Allocations ---- */

static megcoreStatus_t give_memory(mc_vk_device* device, mc_vk_allocation* self, uint32_t type,
                                   bool is_mapped) {
  const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, self->size,
                                     type};
  VkDeviceMemory memory;
  VkResult result = vkAllocateMemory(device->handle, &info, NULL, &memory);
  /* The count is shared with whoever else uses the VkDevice. */
  if (result == VK_ERROR_TOO_MANY_OBJECTS) result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (result != VK_SUCCESS) return mc_vk_check(mc_vk_watch(device, result), "vkAllocateMemory");
  self->memory = memory;
  result = vkBindBufferMemory(device->handle, self->buffer, memory, 0);
  if (result != VK_SUCCESS) return mc_vk_check(result, "vkBindBufferMemory");
  const VkBufferDeviceAddressInfo which = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL,
                                           self->buffer};
  self->address = vkGetBufferDeviceAddress(device->handle, &which);
  if (is_mapped)
    result = vkMapMemory(device->handle, memory, 0, self->size, 0, (void**)&self->host);
  return mc_vk_check(result, "vkMapMemory");
}

static megcoreStatus_t allocate(mc_vk_device* device, size_t size, uint32_t type, bool is_mapped,
                                void** allocation) {
  if (size > device->max_allocation) {
    return mc_vk_core->fail(megcoreErrorMemoryAllocation, "an allocation has at most %zu bytes",
                            device->max_allocation);
  }
  megcoreStatus_t status = mc_vk_check_alive(device);
  VkBuffer buffer = VK_NULL_HANDLE;
  VkMemoryRequirements needs = {0};
  if (status == megcoreSuccess) status = create_buffer(device, size, &buffer, &needs);
  if (status != megcoreSuccess) return status;

  const uint32_t heap = device->memory.memoryTypes[type].heapIndex;
  mc_vk_allocation* self = malloc(sizeof *self);
  status = self == NULL ? mc_vk_out_of_host_memory() : take_room(device, heap, needs.size);
  if (self == NULL || status != megcoreSuccess) {
    vkDestroyBuffer(device->handle, buffer, NULL);
    free(self);
    return status;
  }
  *self = (mc_vk_allocation){.buffer = buffer, .size = needs.size, .heap = heap};
  status = give_memory(device, self, type, is_mapped);
  if (status == megcoreSuccess) {
    *allocation = self;
  } else {
    mc_vk_free(device, self, size);
  }
  return status;
}

megcoreStatus_t mc_vk_allocate(void* device, size_t size, void** allocation) {
  mc_vk_device* self = device;
  return allocate(self, size, self->device_type, self->is_mapped, allocation);
}

void mc_vk_free(void* device, void* allocation, size_t size) {
  (void)size;
  mc_vk_device* self = device;
  mc_vk_allocation* freed = allocation;
  vkDestroyBuffer(self->handle, freed->buffer, NULL);
  vkFreeMemory(self->handle, freed->memory, NULL);
  pthread_mutex_lock(&self->memory_lock);
  --self->allocations;
  self->heap_use[freed->heap] -= freed->size;
  pthread_mutex_unlock(&self->memory_lock);
  free(freed);
}

/* ---- Pinned memory comes back as an address, so it is kept in a tree ---- */

/* Ranges that overlap are equal. */
static int compare_ranges(const void* first, const void* second) {
  const mc_vk_allocation *a = first, *b = second;
  if ((uintptr_t)a->host + a->size <= (uintptr_t)b->host) return -1;
  return (uintptr_t)b->host + b->size <= (uintptr_t)a->host;
}

megcoreStatus_t mc_vk_allocate_host(void* device, size_t size, void** address, void** token) {
  mc_vk_device* self = device;
  const megcoreStatus_t status = allocate(self, size, self->pinned_type, true, token);
  if (status != megcoreSuccess) return status;
  *address = ((mc_vk_allocation*)*token)->host;
  pthread_mutex_lock(&self->memory_lock);
  const bool is_kept = tsearch(*token, &self->pinned, compare_ranges) != NULL;
  pthread_mutex_unlock(&self->memory_lock);
  if (is_kept) return megcoreSuccess;
  mc_vk_free(self, *token, size);
  return mc_vk_out_of_host_memory();
}

void mc_vk_free_host(void* device, void* address, size_t size, void* token) {
  (void)address;
  mc_vk_device* self = device;
  pthread_mutex_lock(&self->memory_lock);
  tdelete(token, &self->pinned, compare_ranges);
  pthread_mutex_unlock(&self->memory_lock);
  mc_vk_free(self, token, size);
}

megcoreVulkanBuffer_t mc_vk_find_buffer(void* device, megcoreNativeMemory_t memory) {
  mc_vk_device* self = device;
  const mc_vk_allocation key = {.host = memory.allocation, .size = 1};
  pthread_mutex_lock(&self->memory_lock);
  mc_vk_allocation* const* pinned = tfind(&key, &self->pinned, compare_ranges);
  if (pinned != NULL)
    memory = (megcoreNativeMemory_t){*pinned, memory.offset + (key.host - (*pinned)->host)};
  pthread_mutex_unlock(&self->memory_lock);
  return mc_vk_buffer_of(memory);
}
