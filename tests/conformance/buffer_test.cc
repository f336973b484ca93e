// Buffers: views, adoption, the order that declared uses give, and DLPack.
#include <cstring>

#include "megcore/api/compose/dlpack_abi.h"
#include "tests/conformance/composing.h"

namespace conformance {
namespace {

SUITE_ON_EACH_KIND(Buffers);
using HeldBuffers = Fixture;
using DLPack = Fixture;

constexpr auto kRead = megcoreAccessRead;
constexpr auto kWrite = megcoreAccessWrite;
constexpr auto kInvalid = megcoreErrorInvalidArgument;
constexpr size_t kSize = 4096;

void queueRead(Comp computing, Buffer buffer, uint8_t* pinned) {
  EXPECT_OK(megcoreMemcpy(computing, pinned, use(computing, buffer, kRead),
                          describe(buffer).sizeInBytes, megcoreMemcpyDeviceToHost));
}

TEST_P(Buffers, ViewsAreBoundedAndKeepTheMemory) {
  const size_t before = liveBytes(dev);
  Buffer whole = newBuffer(comp, kSize);
  Buffer tail = viewOf(whole, 1024, MEGCORE_TO_END);
  Buffer inner = viewOf(tail, 64, 128);
  Buffer empty = viewOf(tail, kSize - 1024, MEGCORE_TO_END);
  EXPECT_EQ(describe(inner).address, static_cast<char*>(describe(whole).address) + 1088);
  EXPECT_EQ(describe(tail).sizeInBytes, kSize - 1024);
  EXPECT_EQ(describe(empty).sizeInBytes, 0U);
  Buffer refused = nullptr;
  EXPECT_STATUS(kInvalid, megcoreCreateBufferView(&refused, inner, 1, 128));
  EXPECT_MENTIONS(megcoreGetLastError(), "128 bytes at offset 1 of 128");
  EXPECT_STATUS(kInvalid, megcoreCreateBufferView(&refused, inner, 129, MEGCORE_TO_END));
  EXPECT_STATUS(kInvalid, megcoreCreateBufferView(&refused, inner, 2, SIZE_MAX - 1));
  EXPECT_EQ(refused, nullptr);
  overwrite(comp, whole, 3);
  destroy({whole, tail, empty});
  EXPECT_EQ(liveBytes(dev), before + kSize);
  EXPECT_BYTES(contentOf(comp, inner), Bytes(128, 3));
  destroy({inner});
  EXPECT_EQ(liveBytes(dev), before);
}

TEST_P(Buffers, MayComeFromAnyPool) {
  megcorePool_t pool = nullptr;
  Buffer buffer = nullptr;
  megcoreMemoryStats_t stats = {sizeof stats};
  EXPECT_STATUS(kInvalid, megcoreCreateBufferFromPool(&buffer, comp, pool, kSize));
  ASSERT_TRUE(EXPECT_OK(megcoreCreatePool(&pool, dev)));
  ASSERT_TRUE(EXPECT_OK(megcoreCreateBufferFromPool(&buffer, comp, pool, kSize)));
  EXPECT_OK(megcoreGetPoolStats(pool, &stats));
  EXPECT_EQ(stats.liveBytes, kSize);
  EXPECT_OK(megcoreDestroyPool(pool));
  overwrite(comp, buffer, 3);
  EXPECT_BYTES(contentOf(comp, buffer), Bytes(kSize, 3));
  destroy({buffer});
}

TEST_P(Buffers, BadArgumentsAreRefused) {
  Buffer buffer = nullptr;
  EXPECT_STATUS(kInvalid, megcoreCreateBuffer(nullptr, comp, kSize, 0));
  EXPECT_STATUS(kInvalid, megcoreCreateBuffer(&buffer, comp, kSize, 2));
  EXPECT_STATUS(megcoreErrorMemoryAllocation, megcoreCreateBuffer(&buffer, comp, SIZE_MAX, 0));
  EXPECT_STATUS(kInvalid, megcoreAdoptBuffer(&buffer, dev, nullptr, kSize, nullptr, nullptr));
  EXPECT_STATUS(kInvalid, megcoreUseBuffer(comp, buffer, kRead, nullptr));
  EXPECT_OK(megcoreDestroyBuffer(nullptr));
  buffer = newBuffer(comp, 0);
  EXPECT_EQ(use(comp, buffer, kWrite), nullptr);
  EXPECT_STATUS(kInvalid, megcoreUseBuffer(comp, buffer, megcoreAccess_t(0), nullptr));
  destroy({buffer});
  EXPECT_STATUS(kInvalid, megcoreDestroyBuffer(buffer));
  EXPECT_MENTIONS(megcoreGetLastError(), "destroyed");
}

TEST_P(Buffers, ConflictingUsesAreOrdered) {
  Comp other = newHandle(HandleKind::kAsync);
  uint8_t* seen = pinnedMemory(Bytes(kSize));
  Buffer buffer = newBuffer(comp, kSize);
  overwrite(comp, buffer, 1);
  const Gate beforeRead(other, Hold::kBriefly);
  queueRead(other, buffer, seen);
  overwrite(comp, buffer, 2);
  EXPECT_OK(megcoreSynchronize(comp));
  EXPECT_BYTES(bytesAt(seen, kSize), Bytes(kSize, 1));

  for (const bool writeAgain : {false, true}) {
    const Gate beforeWrite(other, Hold::kBriefly);
    overwrite(other, buffer, 3);
    if (writeAgain) overwrite(comp, buffer, 4);
    EXPECT_BYTES(contentOf(comp, buffer), Bytes(kSize, writeAgain ? 4 : 3));
    EXPECT_BYTES(contentOf(other, buffer), Bytes(kSize, writeAgain ? 4 : 3));
  }
  destroy({buffer});
}

// In both cases `second` conflicts with a wider declaration of `first`, but not with the narrower.
TEST_P(Buffers, ADeclarationOutlastsAConflictWithAWiderOne) {
  Comp first = newHandle(HandleKind::kAsync);
  Comp second = newHandle(HandleKind::kAsync);
  uint8_t* seen = pinnedMemory(Bytes(kSize));
  for (const bool widerComesLast : {false, true}) {
    Buffer whole = newBuffer(comp, 2 * kSize);
    Buffer low = viewOf(whole, 0, kSize);
    Buffer high = viewOf(whole, kSize, kSize);
    overwrite(comp, whole, 0);
    if (!widerComesLast) use(first, whole, kWrite);
    uint8_t* address = use(first, high, kWrite);
    if (widerComesLast) use(first, whole, kWrite);
    use(second, low, kWrite);
    const Gate beforeWrite(first, Hold::kBriefly);
    EXPECT_OK(megcoreMemset(first, address, 7, kSize));
    EXPECT_BYTES(contentOf(comp, high), Bytes(kSize, 7));

    overwrite(first, high, 8);
    use(first, high, kRead);
    use(second, high, kRead);
    const Gate beforeRead(first, Hold::kBriefly);
    EXPECT_OK(megcoreMemcpy(first, seen, address, kSize, megcoreMemcpyDeviceToHost));
    overwrite(comp, high, 9);
    for (Comp computing : {comp, first}) EXPECT_OK(megcoreSynchronize(computing));
    EXPECT_BYTES(bytesAt(seen, kSize), Bytes(kSize, 8));
    destroy({whole, low, high});
  }
}

// Enough different ranges that megcore has to merge its records of them.
TEST_P(Buffers, RandomUsesOfViewsMatchOneHandleDoingItAll) {
  constexpr size_t kUnit = 64;
  constexpr size_t kUnits = 256;
  constexpr size_t kSteps = 900;
  const Comp handles[] = {comp, newHandle(HandleKind::kAsync), newHandle(HandleKind::kAsync)};
  Buffer buffer = newBuffer(comp, kUnits * kUnit);
  overwrite(comp, buffer, 0);
  uint8_t* seen = pinnedMemory(Bytes(kSteps * 3 * kUnit));
  Bytes model(kUnits * kUnit);
  Bytes expected;
  const Bytes dice = noise(kSteps * 4, settings().seed);
  for (size_t step = 0; step < kSteps; ++step) {
    const uint8_t* roll = &dice[step * 4];
    Comp computing = handles[std::max(roll[0] % 6 - 3, 0)];
    const size_t offset = roll[1] * kUnit;
    const size_t size = std::min((1 + roll[2] % 3) * kUnit, model.size() - offset);
    Buffer view = viewOf(buffer, offset, size);
    if (roll[3] % 2 == 0) {
      overwrite(computing, view, static_cast<int>(step));
      memset(&model[offset], static_cast<int>(step), size);
    } else {
      queueRead(computing, view, seen + expected.size());
      expected.insert(expected.end(), &model[offset], &model[offset] + size);
    }
    destroy({view});
  }
  EXPECT_BYTES(contentOf(handles[1], buffer), model);
  for (Comp computing : handles) EXPECT_OK(megcoreSynchronize(computing));
  EXPECT_BYTES(bytesAt(seen, expected.size()), expected);
  destroy({buffer});
}

TEST_P(Buffers, OnlyReadingAFailedWritePassesTheFailureOn) {
  Comp writer = newHandle();
  Comp reader = newHandle();
  Buffer buffer = newBuffer(writer, kSize);
  injectFailure(writer);
  EXPECT_STATUS(kInjected, megcoreSynchronize(writer));
  EXPECT_OK(megcoreDestroyComputingHandle(disown(writer)));
  use(reader, buffer, kRead);
  EXPECT_STATUS(kInjected, megcoreSynchronize(reader));
  EXPECT_MENTIONS(megcoreGetLastError(), kInjectedText);
  overwrite(comp, buffer, 5);
  EXPECT_BYTES(contentOf(newHandle(), buffer), Bytes(kSize, 5));
  destroy({buffer});
}

TEST_P(Buffers, AnInlineCpuHandleStandsForTheHost) {
  Comp host = newHandle(HandleKind::kInline, open("cpu"));
  Buffer pinned = newBuffer(comp, kSize, megcoreBufferPinned);
  const Gate gate(comp, Hold::kBriefly);
  overwrite(comp, pinned, 6);
  EXPECT_BYTES(bytesAt(use(host, pinned, kRead), kSize), Bytes(kSize, 6));
  destroy({pinned});
}

TEST_P(Buffers, IdleAdoptedMemoryIsReleasedByTheLastReference) {
  Count released{0};
  uint8_t* memory = deviceMemory(Bytes(kSize, 7));
  Buffer buffer = nullptr;
  EXPECT_OK(megcoreAdoptBuffer(&buffer, dev, memory, kSize, countCall, &released));
  Buffer view = viewOf(buffer, 0, MEGCORE_TO_END);
  EXPECT_BYTES(contentOf(comp, buffer), Bytes(kSize, 7));
  EXPECT_OK(megcoreSynchronize(comp));
  destroy({buffer});
  EXPECT_EQ(released, 0);
  destroy({view});
  awaitCount(released, 1);
  EXPECT_EQ(released, 1);
}

TEST_P(Buffers, AHostFunctionMayDestroyButNotUse) {
  Count released{0};
  Buffer owned = newBuffer(comp, kSize);
  Buffer adopted = nullptr;
  EXPECT_OK(megcoreAdoptBuffer(&adopted, dev, deviceMemory(kSize), kSize, countCall, &released));
  const size_t before = liveBytes(dev);
  overwrite(comp, adopted, 1);
  onHost(comp, [=] {
    EXPECT_STATUS(megcoreErrorNotPermitted, megcoreUseBuffer(comp, owned, kRead, nullptr));
    destroy({owned, adopted});
  });
  EXPECT_OK(megcoreSynchronize(comp));
  awaitCount(released, 1);
  while (liveBytes(dev) != before - kSize) std::this_thread::yield();
}

TEST_F(HeldBuffers, AQueuedReadOnAnotherHandleOutlivesTheLastReference) {
  Comp reader = newHandle();
  uint8_t* seen = pinnedMemory(Bytes(kSize));
  Buffer original = newBuffer(comp, kSize);
  overwrite(comp, original, 1);
  const void* source = use(reader, original, kRead);
  uint8_t* copied = deviceMemory(kSize);
  const Gate gate(reader, Hold::kBriefly);
  EXPECT_OK(megcoreMemcpy(reader, copied, source, kSize, megcoreMemcpyDeviceToDevice));
  EXPECT_OK(megcoreMemcpy(reader, seen, copied, kSize, megcoreMemcpyDeviceToHost));
  destroy({original});
  Buffer next = newBuffer(comp, kSize);
  overwrite(comp, next, 2);
  EXPECT_OK(megcoreSynchronize(comp));
  EXPECT_OK(megcoreSynchronize(reader));
  EXPECT_BYTES(bytesAt(seen, kSize), Bytes(kSize, 1));
  destroy({next});
}

TEST_F(HeldBuffers, ReadersAndDisjointViewsDoNotWaitForEachOther) {
  NEEDS_HOLDING(comp);
  Comp other = newHandle();
  Buffer whole = newBuffer(other, kSize);
  Buffer shared = viewOf(whole, 0, 1024);
  Buffer mine = viewOf(whole, 1024, 1024);
  Buffer theirs = viewOf(whole, 2048, 1024);
  use(comp, shared, kRead);
  use(comp, mine, kWrite);
  const Gate gate(comp, Hold::kUntilOpened);
  use(other, shared, kRead);
  use(other, theirs, kWrite);
  EXPECT_OK(megcoreSynchronize(other));
  destroy({whole, shared, mine, theirs});
  EXPECT_FALSE(gate.passed());
}

TEST_F(HeldBuffers, AdoptedMemoryIsReleasedAfterEveryUseWithNoFurtherCall) {
  NEEDS_HOLDING(comp);
  Comp other = newHandle();
  Count released{0};
  Buffer buffer = nullptr;
  EXPECT_OK(megcoreAdoptBuffer(&buffer, dev, deviceMemory(kSize), kSize, countCall, &released));
  use(comp, buffer, kRead);
  use(other, buffer, kRead);
  Gate gate(comp, Hold::kUntilOpened);
  destroy({buffer});
  EXPECT_OK(megcoreSynchronize(other));
  std::this_thread::sleep_for(std::chrono::milliseconds(3));
  EXPECT_EQ(released, 0);
  gate.open();
  awaitCount(released, 1);
}

using Tensor = DLManagedTensorVersioned;

mc_dl_tensor& fields(Tensor* tensor) {
  return *reinterpret_cast<mc_dl_tensor*>(tensor);
}

megcoreTensorLayout_t floats(int rank, const int64_t* shape, const int64_t* strides,
                             size_t offset) {
  return {sizeof(megcoreTensorLayout_t), 2, 32, 0, rank, shape, strides, offset, 0};
}

TEST_F(DLPack, AnExportDescribesTheBufferAndKeepsIt) {
  const size_t before = liveBytes(dev);
  const int64_t shape[] = {3, 5, 2};
  const megcoreTensorLayout_t layout = floats(3, shape, nullptr, 64);
  Buffer buffer = newBuffer(comp, kSize);
  char* first = static_cast<char*>(describe(buffer).address) + 64;
  Tensor* tensor = nullptr;
  ASSERT_TRUE(EXPECT_OK(megcoreExportDLPack(&tensor, buffer, &layout)));
  destroy({buffer});
  const mc_dl_tensor& got = fields(tensor);
  EXPECT_EQ(got.major, 1U);
  EXPECT_EQ(got.type_code * 10000 + got.type_bits * 100 + got.type_lanes, 23201);
  EXPECT_TRUE(got.rank == 3 && got.shape[0] == 3 && got.shape[1] == 5 && got.shape[2] == 2);
  EXPECT_TRUE(got.strides[0] == 10 && got.strides[1] == 2 && got.strides[2] == 1);
  megcoreNativeMemory_t expected = {first, 0};
  if (got.device_type == MC_DL_OPENCL) EXPECT_OK(megcoreGetNativeMemory(dev, first, &expected));
  EXPECT_EQ(got.data, expected.allocation);
  EXPECT_EQ(got.byte_offset, expected.offset);
  EXPECT_EQ(got.device_type == MC_DL_CPU, isHostMemory(comp, first));
  EXPECT_EQ(liveBytes(dev), before + kSize);
  got.deleter(tensor);
  EXPECT_EQ(liveBytes(dev), before);
}

TEST_F(DLPack, AnEmptyPinnedBufferIsOnTheHost) {
  const int64_t shape[] = {0};
  const megcoreTensorLayout_t layout = floats(1, shape, nullptr, 0);
  Buffer buffer = nullptr;
  Tensor* tensor = nullptr;
  ASSERT_TRUE(EXPECT_OK(megcoreCreateBuffer(&buffer, comp, 0, megcoreBufferPinned)));
  ASSERT_TRUE(EXPECT_OK(megcoreExportDLPack(&tensor, buffer, &layout)));
  EXPECT_EQ(fields(tensor).device_type, MC_DL_CPU);
  fields(tensor).deleter(tensor);
  destroy({buffer});
}

TEST_F(DLPack, SleepingMemoryIsNotExported) {
  NEEDS(megcoreFeaturePoolSleep);
  const int64_t shape[] = {4};
  const megcoreTensorLayout_t layout = floats(1, shape, nullptr, 0);
  megcorePool_t pool = nullptr;
  void* block = nullptr;
  Buffer created = newBuffer(comp, kSize);
  Buffer view = viewOf(created, 64, 64);
  Buffer adopted = nullptr;
  EXPECT_OK(megcoreMallocAsync(comp, &block, kSize));
  EXPECT_OK(megcoreAdoptBuffer(&adopted, dev, block, kSize, nullptr, nullptr));
  EXPECT_OK(megcoreOpenDefaultPool(&pool, dev));
  for (const bool asleep : {true, false}) {
    EXPECT_OK(asleep ? megcoreSleepPool(pool, 0) : megcoreWakePool(pool));
    for (Buffer buffer : {created, view, adopted}) {
      Tensor* tensor = nullptr;
      EXPECT_STATUS(asleep ? megcoreErrorNotPermitted : megcoreSuccess,
                    megcoreExportDLPack(&tensor, buffer, &layout));
      EXPECT_EQ(tensor == nullptr, asleep);
      if (tensor != nullptr) fields(tensor).deleter(tensor);
    }
  }
  destroy({created, view, adopted});
  EXPECT_OK(megcoreFreeAsync(comp, block));
  EXPECT_OK(megcoreDestroyPool(pool));
}

TEST_F(DLPack, EveryElementMustLieInTheBuffer) {
  Buffer buffer = newBuffer(comp, 48);
  const auto fits = [&](const megcoreTensorLayout_t& layout) {
    Tensor* tensor = nullptr;
    if (megcoreExportDLPack(&tensor, buffer, &layout) != megcoreSuccess) return false;
    fields(tensor).deleter(tensor);
    return true;
  };
  const int64_t shape[] = {3, 4};
  const int64_t flipped[] = {-4, 1};
  const int64_t huge[] = {INT64_MAX / 2, INT64_MIN};
  const int64_t none[] = {5, 0};
  const int64_t negative[] = {-1};
  const int64_t nibbles[] = {96};
  EXPECT_TRUE(fits(floats(2, shape, nullptr, 0)));
  EXPECT_FALSE(fits(floats(2, shape, nullptr, 1)));
  EXPECT_TRUE(fits(floats(2, shape, flipped, 32)));
  EXPECT_FALSE(fits(floats(2, shape, flipped, 31)));
  EXPECT_FALSE(fits(floats(2, shape, huge, 0)));
  EXPECT_TRUE(fits(floats(2, none, huge, 48)));
  EXPECT_TRUE(fits(floats(0, nullptr, nullptr, 44)));
  EXPECT_FALSE(fits(floats(0, nullptr, nullptr, 45)));
  EXPECT_FALSE(fits(floats(1, negative, nullptr, 0)));
  EXPECT_FALSE(fits(floats(1, nullptr, nullptr, 0)));
  EXPECT_FALSE(fits(floats(MEGCORE_MAX_TENSOR_RANK + 1, shape, nullptr, 0)));
  megcoreTensorLayout_t narrow = floats(1, nibbles, nullptr, 0);
  narrow.typeBits = 4;
  EXPECT_TRUE(fits(narrow));
  narrow.flags = MC_DL_PADDED;
  EXPECT_FALSE(fits(narrow));
  destroy({buffer});
}

TEST_F(DLPack, ARoundTripIsAViewThatSharesTheOrder) {
  const int64_t shape[] = {kSize / 8};
  megcoreTensorLayout_t layout = floats(1, shape, nullptr, 1024);
  layout.flags = MC_DL_READ_ONLY;
  Buffer buffer = newBuffer(comp, kSize);
  Tensor* tensor = nullptr;
  ASSERT_TRUE(EXPECT_OK(megcoreExportDLPack(&tensor, buffer, &layout)));
  Buffer back = nullptr;
  megcoreTensorLayout_t got = {sizeof got};
  if (fields(tensor).device_type != MC_DL_CPU) {
    EXPECT_STATUS(kInvalid, megcoreImportDLPack(&back, openOtherBackend(), tensor, &got));
  }
  ASSERT_TRUE(EXPECT_OK(megcoreImportDLPack(&back, dev, tensor, &got)));
  EXPECT_TRUE(got.rank == 1 && got.shape[0] == shape[0] && got.byteOffset == 0);
  EXPECT_STATUS(kInvalid, megcoreUseBuffer(comp, back, kWrite, nullptr));
  EXPECT_MENTIONS(megcoreGetLastError(), "read-only");
  const Gate gate(comp, Hold::kBriefly);
  overwrite(comp, buffer, 8);
  EXPECT_BYTES(contentOf(newHandle(), back), Bytes(kSize / 2, 8));
  destroy({buffer, back});
}

TEST_F(DLPack, AnImportAdoptsAnotherLibrarysTensor) {
  const Bytes content = noise(kSize, 1);
  uint8_t* pinned = pinnedMemory(content);
  int64_t shape[] = {64};
  int64_t backwards[] = {-1};
  Count deleted{0};
  const auto deleter = [](Tensor* self) { countCall(fields(self).manager); };
  mc_dl_tensor theirs = {2, 0, &deleted, deleter, 0,     pinned,    MC_DL_CPU, 0,
                         1, 1, 8,        1,       shape, backwards, 127};
  Tensor* tensor = reinterpret_cast<Tensor*>(&theirs);
  Buffer buffer = nullptr;
  megcoreTensorLayout_t got = {sizeof(size_t)};
  EXPECT_STATUS(megcoreErrorUnsupported, megcoreImportDLPack(&buffer, dev, tensor, nullptr));
  theirs.major = 1;
  theirs.minor = 99;
  EXPECT_STATUS(kInvalid, megcoreImportDLPack(&buffer, dev, tensor, &got));
  got.structSize = sizeof got;
  theirs.device_type = 7;
  EXPECT_STATUS(kInvalid, megcoreImportDLPack(&buffer, dev, tensor, &got));
  EXPECT_MENTIONS(megcoreGetLastError(), "(7, 0)");
  theirs.device_type = MC_DL_CPU;
  ASSERT_TRUE(EXPECT_OK(megcoreImportDLPack(&buffer, dev, tensor, &got)));
  EXPECT_EQ(got.byteOffset, 63U);
  EXPECT_EQ(describe(buffer).sizeInBytes, 64U);
  EXPECT_EQ(use(comp, buffer, kRead), pinned + 64);
  EXPECT_EQ(deleted, 0);
  destroy({buffer});
  awaitCount(deleted, 1);
}

}  // namespace
}  // namespace conformance
