#include "devices/vulkan/module.h"

#include <stdlib.h>
#include <string.h>

#include "devices/vulkan/memory.h"
#include "devices/vulkan/queue.h"
#include "devices/vulkan/spirv.h"

typedef struct variant {
  struct variant* next;
  uint32_t block[3];
  VkPipeline pipeline;
} variant;

typedef struct function {
  struct function* next;
  mc_vk_binary binary;
  mc_vk_signature signature;
  pthread_mutex_t lock; /* of the variants */
  variant* variants;
  char name[];
} function;

typedef struct mc_vk_module {
  pthread_mutex_t lock; /* of the functions */
  function* functions;
  size_t count;
  uint32_t words[];
} mc_vk_module;

megcoreStatus_t mc_vk_start_modules(mc_vk_device* device) {
  const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, mc_vk_argument_bytes(device)};
  const VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                           .pushConstantRangeCount = 1,
                                           .pPushConstantRanges = &range};
  VkPipelineLayout layout;
  const VkResult result = vkCreatePipelineLayout(device->handle, &info, NULL, &layout);
  if (result == VK_SUCCESS) device->layout = layout;
  return mc_vk_check(result, "vkCreatePipelineLayout");
}

/* Reads the binaries in turn, and stops at one that has `name`, unless that is null. */
static megcoreStatus_t search(const mc_vk_device* device, const uint32_t* words, size_t count,
                              const char* name, mc_vk_binary* binary) {
  size_t at = 0;
  do {
    const megcoreStatus_t status = mc_vk_read_binary(device, words + at, count - at, binary);
    if (status != megcoreSuccess || (name && mc_vk_has_entry_point(*binary, name))) return status;
    at += binary->count;
  } while (at < count);
  if (name == NULL) return megcoreSuccess;
  return mc_vk_core->fail(megcoreErrorInvalidArgument, "no compute entry point has that name");
}

megcoreStatus_t mc_vk_load_module(void* device, const megcoreBackendCode_t* code, void** module) {
  if (code->options[0] != '\0')
    return mc_vk_core->fail(megcoreErrorInvalidArgument, "SPIR-V takes no options");
  if (code->size % sizeof(uint32_t) != 0)
    return mc_vk_core->fail(megcoreErrorInvalidArgument, "SPIR-V is whole words of 4 bytes");
  const size_t count = code->size / sizeof(uint32_t);
  const megcoreStatus_t status = search(device, code->data, count, NULL, &(mc_vk_binary){0});
  if (status != megcoreSuccess) return status;
  mc_vk_module* self = malloc(sizeof *self + code->size);
  if (self == NULL) return mc_vk_out_of_host_memory();
  *self = (mc_vk_module){.lock = PTHREAD_MUTEX_INITIALIZER, .count = count};
  memcpy(self->words, code->data, code->size);
  *module = self;
  return megcoreSuccess;
}

static void destroy_function(mc_vk_device* device, function* self) {
  for (variant *each = self->variants, *next; each != NULL; each = next) {
    next = each->next;
    vkDestroyPipeline(device->handle, each->pipeline, NULL);
    free(each);
  }
  pthread_mutex_destroy(&self->lock);
  free(self);
}

void mc_vk_unload_module(void* device, void* module) {
  mc_vk_module* self = module;
  for (function *each = self->functions, *next; each != NULL; each = next) {
    next = each->next;
    destroy_function(device, each);
  }
  pthread_mutex_destroy(&self->lock);
  free(self);
}

/* ---- Functions ---- */

static megcoreStatus_t check_block(const mc_vk_device* device, const mc_vk_signature* signature) {
  const VkPhysicalDeviceLimits* limits = &device->properties.limits;
  uint64_t threads = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    const uint32_t id = signature->block_ids[axis];
    const uint32_t size = id == MC_VK_FIXED ? signature->block[axis] : 1;
    if (size == 0 || (id != MC_VK_FIXED && id == signature->block_ids[(axis + 1) % 3])) {
      return mc_vk_core->fail(megcoreErrorInvalidArgument,
                              "each axis of its workgroup needs a size, or a constant of its own");
    }
    threads *= size;
    if (size > limits->maxComputeWorkGroupSize[axis] ||
        threads > limits->maxComputeWorkGroupInvocations) {
      return mc_vk_core->fail(megcoreErrorUnsupported, "its workgroup is too large for the device");
    }
  }
  return megcoreSuccess;
}

static megcoreStatus_t add_function(mc_vk_device* device, mc_vk_module* module, const char* name) {
  mc_vk_binary binary;
  mc_vk_signature signature = {0};
  megcoreStatus_t status = search(device, module->words, module->count, name, &binary);
  if (status == megcoreSuccess) status = mc_vk_read_signature(device, binary, name, &signature);
  if (status == megcoreSuccess) status = check_block(device, &signature);
  if (status != megcoreSuccess) return status;

  const size_t name_bytes = strlen(name) + 1;
  function* self = malloc(sizeof *self + name_bytes);
  if (self == NULL) return mc_vk_out_of_host_memory();
  *self = (function){module->functions, binary, .signature = signature,
                     .lock = PTHREAD_MUTEX_INITIALIZER};
  memcpy(self->name, name, name_bytes);
  module->functions = self;
  return megcoreSuccess;
}

static void describe(const mc_vk_device* device, const mc_vk_signature* signature,
                     megcoreFunctionInfo_t* info) {
  const VkPhysicalDeviceLimits* limits = &device->properties.limits;
  uint64_t most = 1;
  info->minThreads = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    const bool is_fixed = signature->block_ids[axis] == MC_VK_FIXED;
    info->maxGrid[axis] = limits->maxComputeWorkGroupCount[axis];
    info->maxBlock[axis] =
        is_fixed ? signature->block[axis] : limits->maxComputeWorkGroupSize[axis];
    info->minThreads *= is_fixed ? signature->block[axis] : 1;
    most = mc_vk_min(most * info->maxBlock[axis], limits->maxComputeWorkGroupInvocations);
  }
  info->maxThreads = most;
  info->threadQuantum = mc_vk_min(device->properties11.subgroupSize, most);
  info->argumentCount = (int)signature->count;
}

megcoreStatus_t mc_vk_get_function(void* device, void* module, const char* name,
                                   megcoreBackendFunction_t* found) {
  mc_vk_module* owner = module;
  pthread_mutex_lock(&owner->lock);
  function* self = owner->functions;
  while (self != NULL && strcmp(self->name, name) != 0) self = self->next;
  const megcoreStatus_t status = self != NULL ? megcoreSuccess : add_function(device, owner, name);
  if (self == NULL) self = owner->functions;
  pthread_mutex_unlock(&owner->lock);
  if (status != megcoreSuccess || self == NULL) return status;
  found->function = self;
  found->parameters = self->signature.parameters;
  describe(device, &self->signature, found->info);
  return megcoreSuccess;
}

/* ---- Launches ---- */

static megcoreStatus_t compile(mc_vk_device* device, const function* source,
                               const VkSpecializationInfo* constants, VkPipeline* pipeline) {
  const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                         .codeSize = source->binary.count * sizeof(uint32_t),
                                         .pCode = source->binary.words};
  VkShaderModule shader;
  VkResult result = vkCreateShaderModule(device->handle, &code, NULL, &shader);
  if (result != VK_SUCCESS) return mc_vk_check(result, "vkCreateShaderModule");
  const VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, NULL, 0,
                VK_SHADER_STAGE_COMPUTE_BIT, shader, source->name, constants},
      .layout = device->layout};
  result = vkCreateComputePipelines(device->handle, VK_NULL_HANDLE, 1, &info, NULL, pipeline);
  vkDestroyShaderModule(device->handle, shader, NULL);
  return mc_vk_check(result, "vkCreateComputePipelines");
}

static megcoreStatus_t add_variant(mc_vk_device* device, function* owner, const uint32_t* block) {
  const mc_vk_signature* signature = &owner->signature;
  VkSpecializationMapEntry entries[3];
  VkSpecializationInfo constants = {0, entries, 3 * sizeof *block, block};
  for (uint32_t axis = 0; axis < 3; ++axis) {
    if (signature->block_ids[axis] != MC_VK_FIXED) {
      entries[constants.mapEntryCount++] = (VkSpecializationMapEntry){
          signature->block_ids[axis], axis * sizeof *block, sizeof *block};
    } else if (block[axis] != signature->block[axis]) {
      return mc_vk_core->fail(megcoreErrorInvalidArgument, "it is built for a block[%u] of %u",
                              axis, signature->block[axis]);
    }
  }
  variant* self = malloc(sizeof *self);
  if (self == NULL) return mc_vk_out_of_host_memory();
  *self = (variant){owner->variants, {block[0], block[1], block[2]}, VK_NULL_HANDLE};
  const megcoreStatus_t status = compile(device, owner, &constants, &self->pipeline);
  if (status == megcoreSuccess) {
    owner->variants = self;
  } else {
    free(self);
  }
  return status;
}

static megcoreStatus_t find_pipeline(mc_vk_device* device, function* owner, const uint32_t* block,
                                     VkPipeline* pipeline) {
  pthread_mutex_lock(&owner->lock);
  const variant* self = owner->variants;
  while (self != NULL && memcmp(self->block, block, sizeof self->block) != 0) self = self->next;
  const megcoreStatus_t status = self != NULL ? megcoreSuccess : add_variant(device, owner, block);
  if (self == NULL) self = owner->variants;
  if (status == megcoreSuccess && self != NULL) *pipeline = self->pipeline;
  pthread_mutex_unlock(&owner->lock);
  return status;
}

megcoreStatus_t mc_vk_prepare_dispatch(mc_vk_device* device, const megcoreBackendLaunch_t* launch,
                                       mc_vk_dispatch* dispatch) {
  function* self = launch->function;
  *dispatch = (mc_vk_dispatch){.bytes = self->signature.bytes};
  memcpy(dispatch->grid, launch->grid, sizeof dispatch->grid);
  for (size_t i = 0; i < launch->argumentCount; ++i) {
    const megcoreBackendArgument_t* argument = &launch->arguments[i];
    unsigned char* place = dispatch->constants + self->signature.offsets[i];
    if (argument->value != NULL) {
      memcpy(place, argument->value, argument->size);
    } else {
      const VkDeviceAddress address = mc_vk_buffer_of(argument->memory).address;
      memcpy(place, &address, sizeof address);
    }
  }
  return find_pipeline(device, self, launch->block, &dispatch->pipeline);
}

void mc_vk_record_dispatch(mc_vk_device* device, VkCommandBuffer commands, const void* dispatch) {
  const mc_vk_dispatch* self = dispatch;
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, self->pipeline);
  if (self->bytes > 0) {
    vkCmdPushConstants(commands, device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, self->bytes,
                       self->constants);
  }
  vkCmdDispatch(commands, self->grid[0], self->grid[1], self->grid[2]);
}

megcoreStatus_t mc_vk_launch(void* device, void* queue, const megcoreBackendLaunch_t* launch) {
  mc_vk_dispatch dispatch;
  const megcoreStatus_t status = mc_vk_prepare_dispatch(device, launch, &dispatch);
  if (status != megcoreSuccess) return status;
  return mc_vk_run(device, queue, mc_vk_record_dispatch, &dispatch);
}
