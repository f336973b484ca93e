/* The kinds of GPU that the shim can look like. */
#ifndef MEGCORE_TESTS_RUNTIMES_VULKAN_SHIM_GPUS_H_
#define MEGCORE_TESTS_RUNTIMES_VULKAN_SHIM_GPUS_H_

#include <vulkan/vulkan_core.h>

#define MIB (1ULL << 20)

enum {
  LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
  VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
  COHERENT = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
  CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
  LAZY = VK_MEMORY_PROPERTY_LAZILY_ALLOCATED_BIT,
};

/* They all have the least limits that Vulkan allows, and less memory than it asks for, since tests
 * fill it. */
enum { ALLOCATIONS = 4096, ATOM = 256, PUSH_BYTES = 128, THREADS = 128, CLOCK_BITS = 36 };
/* In whole pages. The limit that they report is a little more. */
#define MAX_ALLOCATION (128 * MIB)
/* What other processes leave of a heap. */
#define BUDGET(heap_size) ((heap_size)-10 * MIB)

typedef struct {
  const char* name;
  VkPhysicalDeviceType type;
  uint32_t buffer_types; /* as bits */
  VkPhysicalDeviceMemoryProperties memory;
  uint32_t right_device_type, right_pinned_type;
} shim_gpu;

static const shim_gpu shim_gpus[] = {
    /* A card with a type that is only for images, and a window onto its memory. */
    {"discrete",
     VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
     0x3d,
     {6,
      {{0, 1},
       {LOCAL, 0},
       {LOCAL, 0},
       {VISIBLE | COHERENT, 1},
       {LOCAL | VISIBLE | COHERENT, 2},
       {VISIBLE | COHERENT | CACHED, 1}},
      3,
      {{256 * MIB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT},
       {512 * MIB, 0},
       {32 * MIB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}},
     2,
     5},
    /* A laptop's, whose firmware sets a little memory aside as local. */
    {"integrated",
     VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
     0xf,
     {4,
      {{LOCAL, 0},
       {VISIBLE | COHERENT, 1},
       {LOCAL | VISIBLE | COHERENT, 0},
       {VISIBLE | COHERENT | CACHED, 1}},
      2,
      {{32 * MIB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {256 * MIB, 0}}},
     3,
     3},
    /* A phone's, whose memory is either cached or coherent. */
    {"noncoherent",
     VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
     0x7,
     {3,
      {{LOCAL | VISIBLE | COHERENT, 0}, {LOCAL | VISIBLE | CACHED, 0}, {LOCAL | LAZY, 0}},
      1,
      {{256 * MIB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}},
     1,
     0},
};

#endif
