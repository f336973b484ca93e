#include "devices/vulkan/strided.h"

#include "devices/vulkan/memory.h"
#include "devices/vulkan/module.h"
#include "devices/vulkan/queue.h"

/* The first two are as in strided.comp. Every device takes a grid of GRID x GRID. */
enum { THREADS = 128, TILE = 32, GRID = 65535 };

static const uint32_t kernels[] = {
#include "devices/vulkan/strided_spirv.inc"
};

typedef struct {
  mc_vk_dispatch dispatch;
  size_t rank;
  megcoreCopyAxis_t axes[MEGCORE_MAX_TENSOR_RANK];
} job;

_Static_assert(sizeof(megcoreCopyAxis_t[MEGCORE_MAX_TENSOR_RANK]) <= MC_VK_SCRATCH_BYTES,
               "axes must fit");

megcoreStatus_t mc_vk_start_strided(mc_vk_device* device) {
  const megcoreBackendCode_t code = {.data = kernels, .size = sizeof kernels, .options = ""};
  const megcoreStatus_t status = mc_vk_load_module(device, &code, (void**)&device->strided);
  return status == megcoreErrorUnsupported ? megcoreSuccess : status;
}

static void record_job(mc_vk_device* device, VkCommandBuffer commands, const void* what) {
  const job* self = what;
  vkCmdUpdateBuffer(commands, device->scratch->buffer, 0, self->rank * sizeof *self->axes,
                    self->axes);
  mc_vk_barrier(commands);
  mc_vk_record_dispatch(device, commands, &self->dispatch);
}

static uint64_t parts(uint64_t size, uint64_t part) {
  return (size + part - 1) / part;
}

megcoreStatus_t mc_vk_copy_strided(void* device, void* queue, const megcoreBackendStrided_t* copy) {
  mc_vk_device* owner = device;
  job self = {.rank = copy->rank};
  for (size_t i = 0; i < copy->rank; ++i) self.axes[i] = megcoreBackendGetAxis(copy, i);
  /* Wider units use most of each line that they touch, and so do the short rows of a thin array. */
  const uint64_t width = self.axes[0].size, height = self.axes[1].size;
  const bool is_tiled = copy->transposes && copy->unit <= 4 && mc_vk_min(width, height) >= TILE / 2;
  const uint64_t count =
      is_tiled ? copy->units / width / height * parts(width, TILE) * parts(height, TILE)
               : copy->units;
  const uint64_t blocks = is_tiled ? count : parts(count, THREADS);

  megcoreBackendFunction_t found = {sizeof found, .info = &(megcoreFunctionInfo_t){0}};
  megcoreStatus_t status =
      mc_vk_get_function(owner, owner->strided, is_tiled ? "tiles" : "units", &found);
  const uint32_t unit = copy->unit, rank = copy->rank;
  const megcoreBackendArgument_t arguments[] = {
      {.memory = copy->dst},          {.memory = copy->src},        {.memory = {owner->scratch, 0}},
      {&count, .size = sizeof count}, {&unit, .size = sizeof unit}, {&rank, .size = sizeof rank}};
  const uint32_t rows = parts(blocks, GRID);
  const megcoreBackendLaunch_t launch = {found.function,  {parts(blocks, rows), rows, 1},
                                         {THREADS, 1, 1}, 0,
                                         arguments,       sizeof arguments / sizeof *arguments};
  if (status == megcoreSuccess) status = mc_vk_prepare_dispatch(owner, &launch, &self.dispatch);
  return status == megcoreSuccess ? mc_vk_run(owner, queue, record_job, &self) : status;
}
