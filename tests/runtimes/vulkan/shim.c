#include "tests/runtimes/vulkan/shim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/runtimes/vulkan/shim_gpus.h"

#define EXPORT __attribute__((visibility("default")))

static const shim_gpu* gpu;
static void* lavapipe;

static struct {
  PFN_vkGetDeviceProcAddr GetDeviceProcAddr;
  PFN_vkGetPhysicalDeviceProperties GetPhysicalDeviceProperties;
  PFN_vkGetPhysicalDeviceProperties2 GetPhysicalDeviceProperties2;
  PFN_vkGetPhysicalDeviceQueueFamilyProperties GetPhysicalDeviceQueueFamilyProperties;
  PFN_vkGetBufferMemoryRequirements GetBufferMemoryRequirements;
  PFN_vkAllocateMemory AllocateMemory;
  PFN_vkFreeMemory FreeMemory;
  PFN_vkMapMemory MapMemory;
  PFN_vkGetQueryPoolResults GetQueryPoolResults;
  PFN_vkQueueSubmit QueueSubmit;
  PFN_vkWaitSemaphores WaitSemaphores;
  PFN_vkGetSemaphoreCounterValue GetSemaphoreCounterValue;
  PFN_vkCreateCommandPool CreateCommandPool;
  PFN_vkBeginCommandBuffer BeginCommandBuffer;
  PFN_vkCreateComputePipelines CreateComputePipelines;
} real;

static void require(bool holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "shim: %s\n", rule);
  abort();
}

/* ---- Properties ---- */

static void disguise(VkPhysicalDeviceProperties* properties) {
  VkPhysicalDeviceLimits* limits = &properties->limits;
  properties->deviceType = gpu->type;
  limits->maxMemoryAllocationCount = ALLOCATIONS;
  limits->nonCoherentAtomSize = limits->minStorageBufferOffsetAlignment = ATOM;
  limits->maxPushConstantsSize = PUSH_BYTES;
  limits->maxComputeWorkGroupInvocations = THREADS;
  limits->maxComputeWorkGroupSize[0] = limits->maxComputeWorkGroupSize[1] = THREADS;
  limits->maxComputeWorkGroupSize[2] = THREADS / 2;
  limits->maxComputeSharedMemorySize = 16384;
  limits->timestampPeriod = 4;
}

static void get_properties(VkPhysicalDevice physical, VkPhysicalDeviceProperties* properties) {
  real.GetPhysicalDeviceProperties(physical, properties);
  disguise(properties);
}

static void get_properties2(VkPhysicalDevice physical, VkPhysicalDeviceProperties2* properties) {
  real.GetPhysicalDeviceProperties2(physical, properties);
  disguise(&properties->properties);
  for (VkBaseOutStructure* next = properties->pNext; next != NULL; next = next->pNext) {
    if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)
      ((VkPhysicalDeviceVulkan11Properties*)next)->maxMemoryAllocationSize = MAX_ALLOCATION + 4092;
  }
}

static void get_families(VkPhysicalDevice physical, uint32_t* count,
                         VkQueueFamilyProperties* families) {
  real.GetPhysicalDeviceQueueFamilyProperties(physical, count, families);
  if (families != NULL) families->timestampValidBits = CLOCK_BITS;
}

/* Only the budget, which old versions of lavapipe lack. */
static VkResult get_extensions(VkPhysicalDevice physical, const char* layer, uint32_t* count,
                               VkExtensionProperties* extensions) {
  (void)physical, (void)layer;
  if (extensions != NULL && *count == 0) return VK_INCOMPLETE;
  if (extensions != NULL) *extensions = (VkExtensionProperties){"VK_EXT_memory_budget", 1};
  *count = 1;
  return VK_SUCCESS;
}

/* The clock is about to wrap around when it is first read. */
static VkResult get_query_results(VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count,
                                  size_t size, void* data, VkDeviceSize stride,
                                  VkQueryResultFlags flags) {
  static _Atomic uint64_t origin;
  const VkResult result =
      real.GetQueryPoolResults(device, pool, first, count, size, data, stride, flags);
  uint64_t* ticks = data;
  atomic_compare_exchange_strong(&origin, &(uint64_t){0}, *ticks / 4 + 1);
  *ticks = (*ticks / 4 - origin) & ((1ULL << CLOCK_BITS) - 1);
  return result;
}

/* ---- Faults ---- */

static _Atomic unsigned failing_calls, counts[SHIM_CREATE_POOL + 1];
static _Atomic uint64_t behind;
static _Atomic VkResult failure;

static VkResult attempt(shim_call call) {
  ++counts[call];
  return (failing_calls & call) && atomic_exchange(&failing_calls, 0) ? failure : VK_SUCCESS;
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
  const VkResult result = attempt(SHIM_SUBMIT);
  return result != VK_SUCCESS ? result : real.QueueSubmit(queue, count, info, fence);
}

/* As on a lost device, the work has stopped by the time that a wait fails. */
static VkResult wait_semaphores(VkDevice device, const VkSemaphoreWaitInfo* info,
                                uint64_t timeout) {
  const VkResult result = real.WaitSemaphores(device, info, timeout);
  return result != VK_SUCCESS ? result : attempt(SHIM_WAIT);
}

static VkResult read_semaphore(VkDevice device, VkSemaphore semaphore, uint64_t* value) {
  const VkResult result = real.GetSemaphoreCounterValue(device, semaphore, value);
  const uint64_t less = behind;
  *value = *value > less ? *value - less : 0;
  return result != VK_SUCCESS ? result : attempt(SHIM_READ_SEMAPHORE);
}

static VkResult create_pool(VkDevice device, const VkCommandPoolCreateInfo* info,
                            const VkAllocationCallbacks* allocator, VkCommandPool* pool) {
  const VkResult result = attempt(SHIM_CREATE_POOL);
  return result != VK_SUCCESS ? result : real.CreateCommandPool(device, info, allocator, pool);
}

static VkResult begin_commands(VkCommandBuffer commands, const VkCommandBufferBeginInfo* info) {
  const VkResult result = attempt(SHIM_BEGIN);
  return result != VK_SUCCESS ? result : real.BeginCommandBuffer(commands, info);
}

static VkResult compile(VkDevice device, VkPipelineCache cache, uint32_t count,
                        const VkComputePipelineCreateInfo* info,
                        const VkAllocationCallbacks* allocator, VkPipeline* pipelines) {
  const VkResult result = attempt(SHIM_COMPILE);
  *pipelines = VK_NULL_HANDLE;
  if (result != VK_SUCCESS) return result;
  return real.CreateComputePipelines(device, cache, count, info, allocator, pipelines);
}

/* ---- Memory. Where it is not coherent, the host sees a copy, as if its cache never wrote back
 * ---- */

typedef struct {
  VkDeviceMemory memory;
  VkDeviceSize size;
  VkMemoryType type;
  char *bytes, *cache;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void* blocks;
static _Atomic uint32_t live, last_type;
static _Atomic VkDeviceSize heap_use[VK_MAX_MEMORY_HEAPS];

static int compare_blocks(const void* a, const void* b) {
  return memcmp(a, b, sizeof(VkDeviceMemory));
}

static block* block_of(VkDeviceMemory memory) {
  pthread_mutex_lock(&lock);
  block* found = *(block**)tfind(&memory, &blocks, compare_blocks);
  pthread_mutex_unlock(&lock);
  return found;
}

static void get_memory(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties* memory) {
  (void)physical;
  *memory = gpu->memory;
}

static void get_memory2(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties2* memory) {
  get_memory(physical, &memory->memoryProperties);
  VkPhysicalDeviceMemoryBudgetPropertiesEXT* budget = memory->pNext;
  for (uint32_t i = 0; budget != NULL && i < gpu->memory.memoryHeapCount; ++i) {
    budget->heapBudget[i] = BUDGET(gpu->memory.memoryHeaps[i].size);
    budget->heapUsage[i] = heap_use[i];
  }
}

static void get_requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  real.GetBufferMemoryRequirements(device, buffer, needs);
  needs->memoryTypeBits = gpu->buffer_types;
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                         const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  VkMemoryAllocateInfo own = *info;
  own.memoryTypeIndex = 0;
  VkResult result = attempt(SHIM_ALLOCATE);
  if (result == VK_SUCCESS) result = real.AllocateMemory(device, &own, allocator, memory);
  if (result != VK_SUCCESS) return result;
  last_type = info->memoryTypeIndex;
  const VkMemoryType type = gpu->memory.memoryTypes[info->memoryTypeIndex];
  require(gpu->buffer_types >> info->memoryTypeIndex & 1, "buffers cannot have that memory type");
  require(++live <= ALLOCATIONS, "too many allocations");
  require(own.allocationSize <= MAX_ALLOCATION, "the allocation is too large");
  const VkDeviceSize used = atomic_fetch_add(&heap_use[type.heapIndex], own.allocationSize);
  require(used + own.allocationSize <= gpu->memory.memoryHeaps[type.heapIndex].size,
          "the heap is full");
  block* added = malloc(sizeof *added);
  require(added != NULL, "out of memory");
  *added = (block){*memory, own.allocationSize, type, NULL, NULL};
  pthread_mutex_lock(&lock);
  tsearch(added, &blocks, compare_blocks);
  pthread_mutex_unlock(&lock);
  return VK_SUCCESS;
}

static void free_memory(VkDevice device, VkDeviceMemory memory,
                        const VkAllocationCallbacks* allocator) {
  if (memory == VK_NULL_HANDLE) return;
  block* freed = block_of(memory);
  pthread_mutex_lock(&lock);
  tdelete(freed, &blocks, compare_blocks);
  pthread_mutex_unlock(&lock);
  real.FreeMemory(device, memory, allocator);
  --live;
  heap_use[freed->type.heapIndex] -= freed->size;
  free(freed->cache);
  free(freed);
}

static VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                    VkMemoryMapFlags flags, void** address) {
  block* self = block_of(memory);
  require(self->type.propertyFlags & VISIBLE, "that memory cannot be mapped");
  require(offset == 0, "the shim maps only from the start");
  const VkResult result = real.MapMemory(device, memory, offset, size, flags, address);
  if (result != VK_SUCCESS || (self->type.propertyFlags & COHERENT)) return result;
  self->bytes = *address;
  *address = self->cache = calloc(1, self->size);
  return self->cache != NULL ? VK_SUCCESS : VK_ERROR_MEMORY_MAP_FAILED;
}

static VkResult move_atoms(uint32_t count, const VkMappedMemoryRange* ranges, bool is_flush) {
  for (const VkMappedMemoryRange* range = ranges; range < ranges + count; ++range) {
    const block* self = block_of(range->memory);
    const VkDeviceSize end = range->offset + range->size;
    require(
        range->offset % ATOM == 0 && (end % ATOM == 0 || end == self->size) && end <= self->size,
        "the range is not whole atoms");
    require(self->cache != NULL, "coherent memory needs no flush");
    memcpy((is_flush ? self->bytes : self->cache) + range->offset,
           (is_flush ? self->cache : self->bytes) + range->offset, range->size);
  }
  return VK_SUCCESS;
}

static VkResult flush(VkDevice device, uint32_t count, const VkMappedMemoryRange* ranges) {
  (void)device;
  return move_atoms(count, ranges, true);
}

static VkResult invalidate(VkDevice device, uint32_t count, const VkMappedMemoryRange* ranges) {
  (void)device;
  return move_atoms(count, ranges, false);
}

/* ---- What the loader and the tests see ---- */

static PFN_vkVoidFunction get_device_function(VkDevice device, const char* name);

static PFN_vkVoidFunction replace(const char* name, PFN_vkVoidFunction original) {
  static const struct {
    const char* name;
    void* own;
    void* original; /* where to keep it */
  } hooks[] = {
      {"vkGetDeviceProcAddr", get_device_function, &real.GetDeviceProcAddr},
      {"vkGetPhysicalDeviceProperties", get_properties, &real.GetPhysicalDeviceProperties},
      {"vkGetPhysicalDeviceProperties2", get_properties2, &real.GetPhysicalDeviceProperties2},
      {"vkGetPhysicalDeviceQueueFamilyProperties", get_families,
       &real.GetPhysicalDeviceQueueFamilyProperties},
      {"vkGetPhysicalDeviceMemoryProperties", get_memory, NULL},
      {"vkGetPhysicalDeviceMemoryProperties2", get_memory2, NULL},
      {"vkEnumerateDeviceExtensionProperties", get_extensions, NULL},
      {"vkGetBufferMemoryRequirements", get_requirements, &real.GetBufferMemoryRequirements},
      {"vkAllocateMemory", allocate, &real.AllocateMemory},
      {"vkFreeMemory", free_memory, &real.FreeMemory},
      {"vkMapMemory", map, &real.MapMemory},
      {"vkFlushMappedMemoryRanges", flush, NULL},
      {"vkInvalidateMappedMemoryRanges", invalidate, NULL},
      {"vkGetQueryPoolResults", get_query_results, &real.GetQueryPoolResults},
      {"vkQueueSubmit", submit, &real.QueueSubmit},
      {"vkWaitSemaphores", wait_semaphores, &real.WaitSemaphores},
      {"vkGetSemaphoreCounterValue", read_semaphore, &real.GetSemaphoreCounterValue},
      {"vkCreateCommandPool", create_pool, &real.CreateCommandPool},
      {"vkBeginCommandBuffer", begin_commands, &real.BeginCommandBuffer},
      {"vkCreateComputePipelines", compile, &real.CreateComputePipelines},
  };
  for (size_t i = 0; original != NULL && i < sizeof hooks / sizeof *hooks; ++i) {
    if (strcmp(hooks[i].name, name) != 0) continue;
    if (hooks[i].original != NULL) memcpy(hooks[i].original, &original, sizeof original);
    return (PFN_vkVoidFunction)hooks[i].own;
  }
  return original;
}

static PFN_vkVoidFunction get_device_function(VkDevice device, const char* name) {
  return replace(name, real.GetDeviceProcAddr(device, name));
}

__attribute__((constructor)) static void start(void) {
  const char* name = getenv("SHIM_GPU");
  for (size_t i = 0; name != NULL && i < sizeof shim_gpus / sizeof *shim_gpus; ++i) {
    if (strcmp(shim_gpus[i].name, name) == 0) gpu = &shim_gpus[i];
  }
  require(gpu != NULL, "SHIM_GPU names no GPU");
  lavapipe = dlopen("libvulkan_lvp.so", RTLD_NOW);
  require(lavapipe != NULL, "lavapipe is missing; run tools/setup.sh");
}

EXPORT VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version);
VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  if (*version > 5) *version = 5;
  return ((VkResult(*)(uint32_t*))dlsym(lavapipe, __func__))(version);
}

EXPORT PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name);
PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  return replace(name, ((PFN_vkGetInstanceProcAddr)dlsym(lavapipe, __func__))(instance, name));
}

EXPORT PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* name);
PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* name) {
  return replace(name, ((PFN_vkGetInstanceProcAddr)dlsym(lavapipe, __func__))(instance, name));
}

static void fail_once(unsigned calls, VkResult result) {
  failure = result;
  failing_calls = calls;
}

static unsigned count_of(shim_call call) {
  return counts[call];
}

static uint32_t last_memory_type(void) {
  return last_type;
}

static void lag(uint64_t submissions) {
  behind = submissions;
}

EXPORT const shim_controls shim = {fail_once, count_of, last_memory_type, lag};
