#include "devices/vulkan/copy.h"

#include <string.h>

#include "devices/vulkan/memory.h"
#include "devices/vulkan/queue.h"

enum { REGIONS = 64, MAX_ATOM = 256, SHARE = 2 << 20 };

/* ---- Copies by the device ---- */

typedef struct {
  const megcoreBackendCopy_t* copies;
  size_t count;
} copy_list;

static megcoreVulkanBuffer_t dst_of(mc_vk_device* device, const megcoreBackendCopy_t* copy) {
  return copy->kind == megcoreMemcpyDeviceToHost ? mc_vk_find_buffer(device, copy->dst)
                                                 : mc_vk_buffer_of(copy->dst);
}

static megcoreVulkanBuffer_t src_of(mc_vk_device* device, const megcoreBackendCopy_t* copy) {
  return copy->kind == megcoreMemcpyHostToDevice ? mc_vk_find_buffer(device, copy->src)
                                                 : mc_vk_buffer_of(copy->src);
}

static void record_copies(mc_vk_device* device, VkCommandBuffer commands, const void* what) {
  const copy_list* list = what;
  for (const megcoreBackendCopy_t* copy = list->copies; copy < list->copies + list->count; ++copy) {
    const megcoreVulkanBuffer_t dst = dst_of(device, copy);
    const megcoreVulkanBuffer_t src = src_of(device, copy);
    const VkBufferCopy region = {src.offset, dst.offset, copy->size};
    vkCmdCopyBuffer(commands, src.buffer, dst.buffer, 1, &region);
  }
}

megcoreStatus_t mc_vk_copy_batch(void* device, void* queue, const megcoreBackendCopy_t* copies,
                                 size_t count) {
  return mc_vk_run(device, queue, record_copies, &(copy_list){copies, count});
}

megcoreStatus_t mc_vk_enqueue_copy(void* device, void* queue, const megcoreBackendCopy_t* copy) {
  return mc_vk_copy_batch(device, queue, copy, 1);
}

static void record_rows(mc_vk_device* device, VkCommandBuffer commands, const void* what) {
  const megcoreBackendCopy2D_t* copy = what;
  const megcoreVulkanBuffer_t dst = dst_of(device, &copy->first);
  const megcoreVulkanBuffer_t src = src_of(device, &copy->first);
  VkBufferCopy regions[REGIONS];
  for (size_t row = 0; row < copy->height;) {
    uint32_t count = 0;
    for (; count < REGIONS && row < copy->height; ++count, ++row) {
      regions[count] = (VkBufferCopy){src.offset + row * copy->srcPitch,
                                      dst.offset + row * copy->dstPitch, copy->first.size};
    }
    vkCmdCopyBuffer(commands, src.buffer, dst.buffer, count, regions);
  }
}

megcoreStatus_t mc_vk_copy_2d(void* device, void* queue, const megcoreBackendCopy2D_t* copy) {
  return mc_vk_run(device, queue, record_rows, copy);
}

/* ---- A few bytes, at any alignment, that travel in the command buffer ---- */

/* The two ends of a range, which together have at most 2 * MAX_ATOM bytes. */
typedef struct {
  megcoreNativeMemory_t dst;
  size_t size, head, tail;
  unsigned char bytes[2 * MAX_ATOM]; /* the head's, and then the tail's */
} ragged_ends;

static ragged_ends ends_of(megcoreNativeMemory_t dst, size_t size, size_t unit) {
  const size_t head = mc_vk_min(-dst.offset % unit, size);
  return (ragged_ends){.dst = dst, .size = size, .head = head, .tail = (size - head) % unit};
}

static void record_ends(mc_vk_device* device, VkCommandBuffer commands, const void* what) {
  const ragged_ends* ends = what;
  const megcoreVulkanBuffer_t dst = mc_vk_buffer_of(ends->dst);
  VkBuffer scratch = device->scratch->buffer;
  vkCmdUpdateBuffer(commands, scratch, 0, (ends->head + ends->tail + 3) / 4 * 4, ends->bytes);
  mc_vk_barrier(commands);
  const VkBufferCopy regions[] = {{0, dst.offset, ends->head},
                                  {ends->head, dst.offset + ends->size - ends->tail, ends->tail}};
  vkCmdCopyBuffer(commands, scratch, dst.buffer, (ends->head > 0) + (ends->tail > 0),
                  regions + (ends->head == 0));
}

/* ---- Fills. Vulkan's own takes only whole words ---- */

static void record_fill(mc_vk_device* device, VkCommandBuffer commands, const void* what) {
  const megcoreBackendFill_t* fill = what;
  ragged_ends ends = ends_of(fill->dst, fill->size, sizeof(uint32_t));
  for (size_t i = 0; i < 2 * sizeof(uint32_t); ++i)
    ends.bytes[i] = fill->pattern[i % fill->patternSize];
  uint32_t word;
  memcpy(&word, ends.bytes, sizeof word);
  const megcoreVulkanBuffer_t dst = mc_vk_buffer_of(fill->dst);
  const size_t middle = fill->size - ends.head - ends.tail;
  if (middle > 0) vkCmdFillBuffer(commands, dst.buffer, dst.offset + ends.head, middle, word);
  if (middle < fill->size) record_ends(device, commands, &ends);
}

megcoreStatus_t mc_vk_enqueue_fill(void* device, void* queue, const megcoreBackendFill_t* fill) {
  return mc_vk_run(device, queue, record_fill, fill);
}

megcoreStatus_t mc_vk_fill(void* device, const megcoreBackendFill_t* fill,
                           const megcoreParallel_t* parallel) {
  (void)parallel;
  return mc_vk_enqueue_fill(device, NULL, fill);
}

/* ---- Copies by the host, where device memory is mapped ---- */

/* 1 if the memory is coherent. Otherwise the host's cache is flushed in units of this. */
static size_t atom_of(const mc_vk_device* device) {
  const VkMemoryPropertyFlags flags = device->memory.memoryTypes[device->device_type].propertyFlags;
  const bool is_coherent = flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  return is_coherent ? 1 : device->properties.limits.nonCoherentAtomSize;
}

static VkMappedMemoryRange atoms_around(megcoreNativeMemory_t memory, size_t size, size_t atom) {
  const mc_vk_allocation* allocation = memory.allocation;
  const size_t start = memory.offset / atom * atom;
  const size_t end = mc_vk_min((memory.offset + size + atom - 1) / atom * atom, allocation->size);
  return (VkMappedMemoryRange){VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, NULL, allocation->memory,
                               start, end - start};
}

static char* mapped(megcoreNativeMemory_t memory) {
  return ((const mc_vk_allocation*)memory.allocation)->host + memory.offset;
}

typedef struct {
  char* dst;
  const char* src;
  size_t size;
} host_copy;

static void copy_share(void* user, size_t index, size_t thread) {
  (void)thread;
  const host_copy* all = user;
  const size_t start = index * SHARE;
  memcpy(all->dst + start, all->src + start, mc_vk_min(all->size - start, SHARE));
}

static void copy_on_host(host_copy all, const megcoreParallel_t* parallel) {
  if (all.size >= 2 * SHARE && parallel != NULL && parallel->threads > 1) {
    parallel->run(parallel, copy_share, &all, (all.size + SHARE - 1) / SHARE);
  } else {
    memcpy(all.dst, all.src, all.size);
  }
}

static megcoreStatus_t download(mc_vk_device* device, const megcoreBackendCopy_t* copy,
                                const megcoreParallel_t* parallel) {
  const size_t atom = atom_of(device);
  if (atom > 1) {
    const VkMappedMemoryRange range = atoms_around(copy->src, copy->size, atom);
    const VkResult result = vkInvalidateMappedMemoryRanges(device->handle, 1, &range);
    if (result != VK_SUCCESS) return mc_vk_check(result, "vkInvalidateMappedMemoryRanges");
  }
  char* dst = (char*)copy->dst.allocation + copy->dst.offset;
  copy_on_host((host_copy){dst, mapped(copy->src), copy->size}, parallel);
  return megcoreSuccess;
}

/* A flush writes whole atoms, and another handle may be writing the rest of one. So the host writes
 * only the atoms that the copy covers, and the device writes the ends. */
static megcoreStatus_t upload(mc_vk_device* device, const megcoreBackendCopy_t* copy,
                              const megcoreParallel_t* parallel) {
  const char* src = (const char*)copy->src.allocation + copy->src.offset;
  const size_t atom = atom_of(device);
  ragged_ends ends = ends_of(copy->dst, copy->size, atom);
  const megcoreNativeMemory_t middle = {copy->dst.allocation, copy->dst.offset + ends.head};
  const size_t size = copy->size - ends.head - ends.tail;
  copy_on_host((host_copy){mapped(middle), src + ends.head, size}, parallel);
  if (atom > 1 && size > 0) {
    const VkMappedMemoryRange range = atoms_around(middle, size, atom);
    const VkResult result = vkFlushMappedMemoryRanges(device->handle, 1, &range);
    if (result != VK_SUCCESS) return mc_vk_check(result, "vkFlushMappedMemoryRanges");
  }
  if (size == copy->size) return megcoreSuccess;
  memcpy(ends.bytes, src, ends.head);
  memcpy(ends.bytes + ends.head, src + ends.head + size, ends.tail);
  return mc_vk_run(device, NULL, record_ends, &ends);
}

megcoreStatus_t mc_vk_copy(void* device, const megcoreBackendCopy_t* copy,
                           const megcoreParallel_t* parallel) {
  mc_vk_device* self = device;
  if (!self->is_mapped || copy->kind == megcoreMemcpyDeviceToDevice)
    return mc_vk_enqueue_copy(self, NULL, copy);
  const megcoreStatus_t status = mc_vk_check_alive(self);
  if (status != megcoreSuccess) return status;
  return copy->kind == megcoreMemcpyHostToDevice ? upload(self, copy, parallel)
                                                 : download(self, copy, parallel);
}
