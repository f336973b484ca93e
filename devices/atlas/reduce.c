/* Reductions. Chips take different types, and ACL says neither how they round nor what they do on
 * overflow. So each type and reduction is first tried on the values where that shows, and is left
 * to the core unless the chip gives the results that megcore defines. */
#include "hal/host/reduce.h"

#include <string.h>

#include "devices/atlas/slots.h"

enum { UNTRIED, NATIVE, DECLINED };
enum { EDGES = 16, PAIRS = EDGES * EDGES, TRIAL_BYTES = PAIRS * sizeof(uint32_t) };

/* ACL documents no limit, and its DMA engine counts bytes in 32 bits. */
#define PIECE_BYTES ((size_t)1 << 30)

typedef struct {
  const char* name;
  int acl_type;
  unsigned fraction_bits; /* 0 for an integer */
} element;

static const element elements[MC_ELEMENT_TYPES] = {
    [megcoreElementFloat32] = {"float32", ACL_FLOAT, 23},
    [megcoreElementFloat16] = {"float16", ACL_FLOAT16, 10},
    [megcoreElementBFloat16] = {"bfloat16", ACL_BF16, 7},
    [megcoreElementInt8] = {"int8", ACL_INT8, 0},
    [megcoreElementInt16] = {"int16", ACL_INT16, 0},
    [megcoreElementInt32] = {"int32", ACL_INT32, 0},
    [megcoreElementUInt8] = {"uint8", ACL_UINT8, 0},
    [megcoreElementUInt16] = {"uint16", ACL_UINT16, 0},
    [megcoreElementUInt32] = {"uint32", ACL_UINT32, 0}};

static const struct {
  const char* name;
  int acl_kind;
} reductions[MC_REDUCTIONS] = {[megcoreReduceSum] = {"sum", ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM},
                               [megcoreReduceMin] = {"min", ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN},
                               [megcoreReduceMax] = {"max", ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX}};

static megcoreStatus_t start(const megcoreBackendReduce_t* reduce, aclrtStream stream) {
  megcoreStatus_t status = megcoreSuccess;
  for (size_t done = 0; done < reduce->size && status == megcoreSuccess; done += PIECE_BYTES) {
    const size_t left = reduce->size - done;
    status = MC_ACL(aclrtReduceAsync, mc_atlas_address(reduce->dst) + done,
                    mc_atlas_address(reduce->src) + done, left < PIECE_BYTES ? left : PIECE_BYTES,
                    reductions[reduce->reduction].acl_kind, elements[reduce->type].acl_type, stream,
                    NULL);
  }
  return status;
}

static uint32_t sign_bit(megcoreElementType_t type) {
  return (uint32_t)(UINT64_C(1) << 8 * mc_element_size(type) >> 1);
}

/* For an integer, its largest signed value. */
static uint32_t infinity(megcoreElementType_t type) {
  return (sign_bit(type) - 1) >> elements[type].fraction_bits << elements[type].fraction_bits;
}

/* With either sign: zero, a subnormal, 1 and the next above it, half the step between those two,
 * the largest number, infinity and a NaN. As integers they reach both ends of the range. */
static uint32_t edge(megcoreElementType_t type, size_t index) {
  const unsigned shift = elements[type].fraction_bits;
  const uint32_t top = infinity(type);
  const uint32_t one = top >> shift >> 1 << shift;
  const uint32_t edges[EDGES / 2] = {0,       1,   one,    one + 1, one - ((shift + 1) << shift),
                                     top - 1, top, top | 1};
  return edges[index / 2] | (index % 2 != 0 ? sign_bit(type) : 0);
}

static bool agree(megcoreElementType_t type, const char* ours, const char* theirs) {
  const size_t size = mc_element_size(type);
  const uint32_t magnitude = sign_bit(type) - 1;
  for (size_t at = 0; at < PAIRS * size; at += size) {
    uint32_t a = 0;
    uint32_t b = 0;
    memcpy(&a, ours + at, size);
    memcpy(&b, theirs + at, size);
    const bool both_nan = (a & magnitude) > infinity(type) && (b & magnitude) > infinity(type);
    if (a != b && !both_nan) return false;
  }
  return true;
}

/* `scratch` has room for both sides. */
static int judge(megcoreBackendReduce_t trial, void* scratch, aclrtStream stream) {
  const size_t size = mc_element_size(trial.type);
  _Alignas(uint32_t) char sides[2][TRIAL_BYTES] = {{0}};
  char result[TRIAL_BYTES];
  for (size_t i = 0; i < PAIRS; ++i) {
    memcpy(sides[0] + i * size, &(uint32_t){edge(trial.type, i / EDGES)}, size);
    memcpy(sides[1] + i * size, &(uint32_t){edge(trial.type, i % EDGES)}, size);
  }
  trial.dst = (megcoreNativeMemory_t){scratch, 0};
  trial.src = (megcoreNativeMemory_t){scratch, TRIAL_BYTES};
  trial.size = PAIRS * size;
  if (!MC_ACL_TRY(aclrtMemcpy, scratch, sizeof sides, sides, sizeof sides,
                  ACL_MEMCPY_HOST_TO_DEVICE)) {
    return UNTRIED;
  }
  if (start(&trial, stream) != megcoreSuccess || !MC_ACL_TRY(aclrtSynchronizeStream, stream)) {
    return DECLINED;
  }
  if (!MC_ACL_TRY(aclrtMemcpy, result, sizeof result, scratch, sizeof result,
                  ACL_MEMCPY_DEVICE_TO_HOST)) {
    return UNTRIED;
  }
  mc_host_reduce(sides[0], sides[1], trial.size, trial.type, trial.reduction, NULL);
  if (agree(trial.type, sides[0], result)) return NATIVE;
  mc_atlas_services->log(
      megcoreLogWarning,
      "atlas: the chip's %s of %s rounds, overflows or treats NaN in its own "
      "way, so the host will do it; open \"atlas,chip_arithmetic\" to accept that",
      reductions[trial.reduction].name, elements[trial.type].name);
  return DECLINED;
}

/* UNTRIED if the device has no stream or memory to spare. */
static int try_on_chip(const megcoreBackendReduce_t* reduce) {
  void* scratch = NULL;
  aclrtStream stream = NULL;
  int verdict = UNTRIED;
  if (!MC_ACL_TRY(aclrtMalloc, &scratch, (size_t)2 * TRIAL_BYTES, ACL_MEM_MALLOC_HUGE_FIRST)) {
    return verdict;
  }
  if (MC_ACL_TRY(aclrtCreateStream, &stream)) {
    verdict = judge(*reduce, scratch, stream);
    MC_ACL_WARN(aclrtDestroyStream, stream);
  }
  MC_ACL_WARN(aclrtFree, scratch);
  return verdict;
}

static megcoreStatus_t enqueue_reduce(void* opened, void* target,
                                      const megcoreBackendReduce_t* reduce) {
  mc_atlas_device* device = opened;
  const mc_atlas_queue* queue = target;
  atomic_int* verdict = &device->reductions[reduce->type][reduce->reduction];
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  /* ACL would hand it to the DMA engine, which it keeps from such memory in a copy. */
  if (mc_atlas_is_managed(mc_atlas_address(reduce->dst)) ||
      mc_atlas_is_managed(mc_atlas_address(reduce->src))) {
    scope.status = mc_atlas_decline_managed("reductions");
    return mc_atlas_unbind(&scope);
  }
  if (!device->chip_arithmetic && *verdict == UNTRIED) {
    mc_atlas_allow_blocking(device, &scope);
    *verdict = try_on_chip(reduce);
  }
  scope.status = device->chip_arithmetic || *verdict == NATIVE
                     ? start(reduce, queue->stream)
                     : mc_atlas_services->fail(megcoreErrorUnsupported, "not on this chip");
  return mc_atlas_unbind(&scope);
}

void mc_atlas_add_reduction_slots(megcoreBackend_t* table) {
  table->enqueueReduce = enqueue_reduce;
}
