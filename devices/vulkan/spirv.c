#include "devices/vulkan/spirv.h"

#include <string.h>

enum { MAGIC = 0x07230203, HEADER_WORDS = 5, MAX_DEPTH = 16, MAX_TYPES = 4096 };

/* Numbers from the SPIR-V specification. */
enum {
  OP_ENTRY_POINT = 15,
  OP_EXECUTION_MODE = 16,
  OP_CAPABILITY = 17,
  OP_TYPE_BOOL = 20,
  OP_TYPE_INT = 21,
  OP_TYPE_FLOAT = 22,
  OP_TYPE_VECTOR = 23,
  OP_TYPE_ARRAY = 28,
  OP_TYPE_STRUCT = 30,
  OP_TYPE_POINTER = 32,
  OP_CONSTANT = 43,
  OP_SPEC_CONSTANT = 50,
  OP_SPEC_CONSTANT_COMPOSITE = 51,
  OP_FUNCTION = 54,
  OP_FUNCTION_END = 56,
  OP_VARIABLE = 59,
  OP_DECORATE = 71,
  OP_MEMBER_DECORATE = 72,
  OP_EXECUTION_MODE_ID = 331,
};
enum { SPEC_ID = 1, ARRAY_STRIDE = 6, BUILT_IN = 11, DESCRIPTOR_SET = 34, OFFSET = 35 };
enum { GL_COMPUTE = 5, LOCAL_SIZE = 17, WORKGROUP_SIZE = 25, LOCAL_SIZE_ID = 38 };
enum { WORKGROUP = 4, PUSH_CONSTANT = 9 };

/* ---- Instructions. A null one stands for one that is missing, and all its words are 0 ---- */

typedef const uint32_t* instruction;

#define ANY UINT32_MAX

static uint32_t length_of(instruction at) {
  return at != NULL ? *at >> 16 : 0;
}

static uint32_t op_of(instruction at) {
  return at != NULL ? *at & 0xffff : 0;
}

static uint32_t word(instruction at, uint32_t index) {
  return index < length_of(at) ? at[index] : 0;
}

static instruction next(mc_vk_binary binary, instruction at) {
  at = at != NULL ? at + length_of(at) : binary.words + HEADER_WORDS;
  return at < binary.words + binary.count ? at : NULL;
}

/* The first `op` whose first three operands are these, where they are not ANY. */
static instruction find(mc_vk_binary binary, uint32_t op, uint32_t a, uint32_t b, uint32_t c) {
  instruction at = NULL;
  while ((at = next(binary, at)) != NULL) {
    if (op_of(at) == op && (a == ANY || word(at, 1) == a) && (b == ANY || word(at, 2) == b) &&
        (c == ANY || word(at, 3) == c)) {
      break;
    }
  }
  return at;
}

/* Of a type or a constant. */
static instruction definition(mc_vk_binary binary, uint32_t id) {
  instruction at = NULL;
  while ((at = next(binary, at)) != NULL) {
    const uint32_t op = op_of(at);
    if (op >= OP_TYPE_BOOL && op <= OP_TYPE_POINTER && word(at, 1) == id) break;
    if (op >= OP_CONSTANT && op <= OP_SPEC_CONSTANT_COMPOSITE && word(at, 2) == id) break;
  }
  return at;
}

/* ---- What the device can take ---- */

static bool has_capability(const mc_vk_device* device, uint32_t capability) {
  const mc_vk_features* on = &device->enabled;
  const VkSubgroupFeatureFlags subgroups = device->properties11.subgroupSupportedOperations;
  if (capability >= 61 && capability <= 68) return subgroups >> (capability - 61) & 1;
  if (capability >= 6016 && capability <= 6019) return on->v13.shaderIntegerDotProduct;
  const uint32_t features[][2] = {{0 /* Matrix */, true},
                                  {1 /* Shader */, true},
                                  {9, on->v12.shaderFloat16},
                                  {10, on->base.features.shaderFloat64},
                                  {11, on->base.features.shaderInt64},
                                  {12, on->v12.shaderBufferInt64Atomics},
                                  {22, on->base.features.shaderInt16},
                                  {39, on->v12.shaderInt8},
                                  {4433, on->v11.storageBuffer16BitAccess},
                                  {4434, on->v11.uniformAndStorageBuffer16BitAccess},
                                  {4435, on->v11.storagePushConstant16},
                                  {4441, on->v11.variablePointersStorageBuffer},
                                  {4442, on->v11.variablePointers},
                                  {4448, on->v12.storageBuffer8BitAccess},
                                  {4449, on->v12.uniformAndStorageBuffer8BitAccess},
                                  {4450, on->v12.storagePushConstant8},
                                  {5345, on->v12.vulkanMemoryModel},
                                  {5346, on->v12.vulkanMemoryModelDeviceScope},
                                  {5347, on->v12.bufferDeviceAddress}};
  for (size_t i = 0; i < sizeof features / sizeof *features; ++i) {
    if (features[i][0] == capability) return features[i][1];
  }
  return false;
}

static megcoreStatus_t check_needs(const mc_vk_device* device, mc_vk_binary binary) {
  const uint32_t version = binary.words[1];
  const uint32_t newest = device->enabled.v13.maintenance4 ? 0x10600 : 0x10500;
  if (version > newest) {
    return mc_vk_core->fail(megcoreErrorUnsupported,
                            "it is SPIR-V %u.%u, and the device takes 1.%u", version >> 16,
                            version >> 8 & 0xff, newest >> 8 & 0xff);
  }
  for (instruction at = NULL; (at = next(binary, at)) != NULL;) {
    if (op_of(at) == OP_CAPABILITY && !has_capability(device, word(at, 1))) {
      return mc_vk_core->fail(megcoreErrorUnsupported,
                              "it needs SPIR-V capability %u, which is not enabled on the device",
                              word(at, 1));
    }
    if (op_of(at) == OP_ENTRY_POINT && find(binary, OP_FUNCTION, ANY, word(at, 2), ANY) == NULL)
      return mc_vk_core->fail(megcoreErrorInvalidArgument, "an entry point has no code");
  }
  if (find(binary, OP_DECORATE, ANY, DESCRIPTOR_SET, ANY) == NULL) return megcoreSuccess;
  return mc_vk_core->fail(megcoreErrorInvalidArgument,
                          "it has a descriptor binding; take each range as a buffer_reference "
                          "among the push constants");
}

megcoreStatus_t mc_vk_read_binary(const mc_vk_device* device, const uint32_t* words, size_t count,
                                  mc_vk_binary* binary) {
  if (count < HEADER_WORDS || words[0] != MAGIC)
    return mc_vk_core->fail(megcoreErrorInvalidArgument, "it does not start as SPIR-V does");
  size_t end = HEADER_WORDS;
  instruction last = NULL;
  /* No instruction looks like the magic number. */
  while (end < count && words[end] != MAGIC && length_of(words + end) > 0) {
    last = words + end;
    end += length_of(last);
  }
  if (end > count || op_of(last) != OP_FUNCTION_END)
    return mc_vk_core->fail(megcoreErrorInvalidArgument, "the SPIR-V is cut short or damaged");
  *binary = (mc_vk_binary){words, end};
  return check_needs(device, *binary);
}

/* ---- Sizes of types ---- */

typedef struct {
  mc_vk_binary binary;
  uint32_t visits; /* damaged types may contain themselves */
} type_reader;

/* As C would give them. The size is 0 for a type that C lacks, such as a matrix. */
typedef struct {
  uint64_t size, alignment;
} extent;

static extent extent_of(type_reader* reader, uint32_t id, uint32_t depth);

static uint64_t round_up(uint64_t size, uint64_t unit) {
  return (size + unit - 1) / unit * unit;
}

static extent extent_of_struct(type_reader* reader, instruction type, uint32_t depth) {
  extent all = {0, 1};
  for (uint32_t i = 0; i + 2 < length_of(type); ++i) {
    const extent member = extent_of(reader, type[i + 2], depth + 1);
    if (member.size == 0) return member;
    instruction offset = find(reader->binary, OP_MEMBER_DECORATE, type[1], i, OFFSET);
    const uint64_t start = offset != NULL ? word(offset, 4) : all.size;
    all = (extent){mc_vk_max(all.size, start + member.size),
                   mc_vk_max(all.alignment, member.alignment)};
  }
  return (extent){mc_vk_min(round_up(all.size, all.alignment), UINT32_MAX), all.alignment};
}

static extent extent_of(type_reader* reader, uint32_t id, uint32_t depth) {
  if (depth > MAX_DEPTH || ++reader->visits > MAX_TYPES) return (extent){0, 1};
  instruction type = definition(reader->binary, id);
  const uint32_t op = op_of(type);
  if (op == OP_TYPE_POINTER) return (extent){8, 8};
  if (op == OP_TYPE_STRUCT) return extent_of_struct(reader, type, depth);
  if (op == OP_TYPE_INT || op == OP_TYPE_FLOAT)
    return (extent){word(type, 2) / 8, mc_vk_max(word(type, 2) / 8, 1)};
  if (op != OP_TYPE_VECTOR && op != OP_TYPE_ARRAY) return (extent){0, 1};
  const extent item = extent_of(reader, word(type, 2), depth + 1);
  instruction stride = find(reader->binary, OP_DECORATE, id, ARRAY_STRIDE, ANY);
  const uint64_t count =
      op == OP_TYPE_VECTOR ? word(type, 3) : word(definition(reader->binary, word(type, 3)), 3);
  const uint64_t size = count * (stride != NULL ? word(stride, 3) : item.size);
  return (extent){mc_vk_min(size, UINT32_MAX), item.alignment};
}

/* ---- Entry points ---- */

static instruction find_entry_point(mc_vk_binary binary, const char* name) {
  const size_t bytes = strlen(name) + 1;
  instruction at = NULL;
  while ((at = next(binary, at)) != NULL) {
    if (op_of(at) == OP_ENTRY_POINT && word(at, 1) == GL_COMPUTE &&
        length_of(at) >= 3 + (bytes + 3) / 4 && memcmp(at + 3, name, bytes) == 0) {
      break;
    }
  }
  return at;
}

bool mc_vk_has_entry_point(mc_vk_binary binary, const char* name) {
  return find_entry_point(binary, name) != NULL;
}

/* From version 1.4, an entry point lists the variables that it uses. */
static bool uses(mc_vk_binary binary, instruction entry, uint32_t variable) {
  if (binary.words[1] < 0x10400) return true;
  for (size_t i = 4 + strlen((const char*)(entry + 3)) / 4; i < length_of(entry); ++i) {
    if (entry[i] == variable) return true;
  }
  return false;
}

static megcoreStatus_t read_arguments(const mc_vk_device* device, type_reader* reader, uint32_t id,
                                      mc_vk_signature* signature) {
  const uint32_t most = mc_vk_argument_bytes(device);
  instruction block = definition(reader->binary, id);
  for (uint32_t i = 0; i + 2 < length_of(block); ++i) {
    const uint64_t size = extent_of(reader, block[i + 2], 0).size;
    const uint32_t offset = word(find(reader->binary, OP_MEMBER_DECORATE, id, i, OFFSET), 4);
    if (size == 0) {
      return mc_vk_core->fail(megcoreErrorInvalidArgument,
                              "push constant %u must be made of references, numbers, vectors, "
                              "arrays and structs",
                              i);
    }
    if (offset + size > most || i == MEGCORE_MAX_LAUNCH_ARGUMENTS) {
      return mc_vk_core->fail(megcoreErrorUnsupported,
                              "its push constants have more than the device's %u bytes; pass the "
                              "rest in memory",
                              most);
    }
    instruction type = definition(reader->binary, block[i + 2]);
    const bool is_pointer = op_of(type) == OP_TYPE_POINTER;
    const bool may_be_address = op_of(type) == OP_TYPE_INT && size == 8 && word(type, 3) == 0;
    signature->parameters[i] =
        (megcoreBackendParameter_t){is_pointer ? 0 : size, is_pointer || may_be_address};
    signature->offsets[i] = offset;
    signature->bytes = mc_vk_max(signature->bytes, round_up(offset + size, 4));
    signature->count = i + 1;
  }
  return megcoreSuccess;
}

static megcoreStatus_t read_variables(const mc_vk_device* device, mc_vk_binary binary,
                                      instruction entry, mc_vk_signature* signature) {
  type_reader reader = {binary, 0};
  uint64_t shared = 0;
  for (instruction at = NULL; (at = next(binary, at)) != NULL && op_of(at) != OP_FUNCTION;) {
    if (op_of(at) != OP_VARIABLE || !uses(binary, entry, word(at, 2))) continue;
    const uint32_t type = word(definition(binary, word(at, 1)), 3);
    if (word(at, 3) == WORKGROUP) shared += extent_of(&reader, type, 0).size;
    if (word(at, 3) != PUSH_CONSTANT) continue;
    const megcoreStatus_t status = read_arguments(device, &reader, type, signature);
    if (status != megcoreSuccess) return status;
  }
  const uint32_t most = device->properties.limits.maxComputeSharedMemorySize;
  if (shared <= most) return megcoreSuccess;
  return mc_vk_core->fail(megcoreErrorUnsupported,
                          "it has %zu bytes of shared memory, and the device %u", (size_t)shared,
                          most);
}

/* A constant that is marked as the workgroup's size overrules the entry point's own. */
static void read_block(mc_vk_binary binary, instruction entry, mc_vk_signature* signature) {
  instruction mark = find(binary, OP_DECORATE, ANY, BUILT_IN, WORKGROUP_SIZE);
  instruction ids = mark != NULL
                        ? definition(binary, word(mark, 1))
                        : find(binary, OP_EXECUTION_MODE_ID, word(entry, 2), LOCAL_SIZE_ID, ANY);
  instruction sizes = find(binary, OP_EXECUTION_MODE, word(entry, 2), LOCAL_SIZE, ANY);
  for (uint32_t axis = 0; axis < 3; ++axis) {
    instruction constant = ids != NULL ? definition(binary, word(ids, 3 + axis)) : NULL;
    instruction id = find(binary, OP_DECORATE, word(constant, 2), SPEC_ID, ANY);
    signature->block[axis] = ids != NULL ? word(constant, 3) : word(sizes, 3 + axis);
    signature->block_ids[axis] =
        op_of(constant) == OP_SPEC_CONSTANT && id ? word(id, 3) : MC_VK_FIXED;
  }
}

megcoreStatus_t mc_vk_read_signature(const mc_vk_device* device, mc_vk_binary binary,
                                     const char* name, mc_vk_signature* signature) {
  instruction entry = find_entry_point(binary, name);
  read_block(binary, entry, signature);
  return read_variables(device, binary, entry, signature);
}
