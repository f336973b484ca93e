#include "tests/conformance/device_code.h"

#include <cstring>

#include "tests/conformance/fixture.h"

namespace conformance {
namespace {

const char kOpenCL[] = R"(
kernel void affine(global uint* out, ulong outAt, global const uint* in, ulong inAt, uint factor,
                   uint count) {
  const uint i = get_global_id(0) +
                 get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2));
  if (i < count) out[outAt / 4 + i] = in[inAt / 4 + i] * factor + i;
})";

const uint32_t kSpirv[] = {
#include "tests/conformance/affine_spirv.inc"
};

const char kPtx[] = R"(
.version 8.0
.target sm_50
.address_size 64
.visible .entry affine(.param .u64 out, .param .u64 in, .param .u32 factor, .param .u32 count)
{
  .reg .pred %beyond;
  .reg .u32 %i, %size, %index, %word;
  .reg .u64 %at, %address;
  mov.u32 %i, %ctaid.z;
  mov.u32 %size, %nctaid.y; mov.u32 %index, %ctaid.y; mad.lo.u32 %i, %i, %size, %index;
  mov.u32 %size, %nctaid.x; mov.u32 %index, %ctaid.x; mad.lo.u32 %i, %i, %size, %index;
  mov.u32 %size, %ntid.z; mov.u32 %index, %tid.z; mad.lo.u32 %i, %i, %size, %index;
  mov.u32 %size, %ntid.y; mov.u32 %index, %tid.y; mad.lo.u32 %i, %i, %size, %index;
  mov.u32 %size, %ntid.x; mov.u32 %index, %tid.x; mad.lo.u32 %i, %i, %size, %index;
  ld.param.u32 %size, [count];
  setp.ge.u32 %beyond, %i, %size;
  @%beyond ret;
  mul.wide.u32 %at, %i, 4;
  ld.param.u64 %address, [in];
  add.u64 %address, %address, %at;
  ld.u32 %word, [%address];
  ld.param.u32 %size, [factor];
  mad.lo.u32 %word, %word, %size, %i;
  ld.param.u64 %address, [out];
  add.u64 %address, %address, %at;
  st.u32 [%address], %word;
  ret;
})";

}  // namespace

megcoreCode_t codeFor(megcoreDeviceHandle_t device) {
  const Settings& chosen = settings();
  if (!chosen.codeFormat.empty())
    return {sizeof(megcoreCode_t), chosen.codeFormat.c_str(), nullptr, 0, chosen.codePath.c_str()};
  const megcoreCode_t codes[] = {
      {sizeof codes[0], "host", megcoreHostKernels, sizeof *megcoreHostKernels},
      {sizeof codes[0], "opencl-c", kOpenCL, sizeof kOpenCL - 1},
      {sizeof codes[0], "spirv", kSpirv, sizeof kSpirv},
      {sizeof codes[0], "ptx", kPtx, sizeof kPtx - 1}};
  const char* const* format = nullptr;
  if (megcoreGetCodeFormats(device, &format) != megcoreSuccess) return {};
  for (; *format != nullptr; ++format) {
    for (const megcoreCode_t& code : codes) {
      if (strcmp(code.format, *format) == 0) return code;
    }
  }
  return {};
}

Affine::Affine(megcoreDeviceHandle_t device) {
  const megcoreCode_t code = codeFor(device);
  EXPECT_OK(megcoreLoadModule(&module_, device, &code));
  EXPECT_OK(megcoreGetFunction(module_, "affine", &function_));
}

Affine::~Affine() {
  EXPECT_OK(megcoreDestroyModule(module_));
}

megcoreStatus_t Affine::launch(megcoreComputingHandle_t computing, void* words, uint32_t factor,
                               uint32_t count) const {
  const megcoreArgument_t arguments[] = {{words, count * sizeof count, megcoreAccessWrite},
                                         {words, count * sizeof count, megcoreAccessRead},
                                         {&factor, sizeof factor, megcoreAccessValue},
                                         {&count, sizeof count, megcoreAccessValue}};
  const megcoreLaunch_t all = {sizeof all, function_, 1, {count}, {1}, 0, arguments, 4};
  return megcoreLaunch(computing, &all);
}

}  // namespace conformance
