// Every operation refuses memory that it may not touch, with the same status on every device.
#include <sys/mman.h>

#include <cstring>

#include "tests/conformance/composing.h"

namespace conformance {
namespace {

constexpr auto kInvalid = megcoreErrorInvalidArgument;
constexpr auto kAny = megcoreMemcpyDefault;
constexpr auto kRead = megcoreAccessRead;
constexpr auto kWrite = megcoreAccessWrite;
constexpr size_t kSmall = 64;
// From this size on, an inline handle checks the bounds of copies and fills too.
constexpr size_t kLarge = 2048;
constexpr size_t kPages = 64 * kKiB;

enum class Sort { kCopyOrFill, kWord, kOther };

struct Operation {
  std::string name;
  bool writes;
  Sort sort;  // kWord touches only the last word of the range
  std::function<megcoreStatus_t(uint8_t* at, size_t size)> submit;
};

class AddressFixture : public EachKindFixture {
 protected:
  void SetUp() override {
    EachKindFixture::SetUp();
    misusesMemoryOnPurpose();
    good_ = deviceMemory(Bytes(2 * kLarge));
    isHost = isHostMemory(comp, good_);
    addCopies(kAny, good_);
    addCopies(kAny, lasting(Bytes(2 * kLarge)).data());
    for (int kind = megcoreMemcpyHostToDevice; isHost && kind <= megcoreMemcpyHostToHost; ++kind) {
      addCopies(static_cast<megcoreMemcpyKind_t>(kind), good_);
    }
    addOthers();
  }

  void TearDown() override {
    EXPECT_OK(megcoreSynchronize(comp));
    if (reserved_ != nullptr) EXPECT_OK(megcoreFree(dev, reserved_));
    EachKindFixture::TearDown();
  }

  // Tries every operation on a small and a large range that end at `end`.
  void expectAll(megcoreStatus_t reading, megcoreStatus_t writing, uint8_t* end,
                 const std::function<bool(Sort, size_t size)>& isExcused = nullptr) {
    for (const Operation& operation : operations_) {
      for (const size_t size : {kLarge, kSmall}) {
        if (isExcused && isExcused(operation.sort, size)) continue;
        SCOPED_TRACE(operation.name + ", " + std::to_string(size) + " bytes");
        EXPECT_STATUS(operation.writes ? writing : reading, operation.submit(end - size, size));
      }
    }
  }

  void expectOutOfBounds(uint8_t* end, bool lastWordIsLive = false) {
    const bool isInline = infoOf(comp).kind == megcoreComputingInline;
    expectAll(kInvalid, kInvalid, end, [&](Sort sort, size_t size) {
      return sort == Sort::kWord ? lastWordIsLive
                                 : sort == Sort::kCopyOrFill && isInline && size < kLarge;
    });
  }

  // Four units, of which the first is mapped.
  uint8_t* reserve(unsigned flags = 0) {
    const megcoreMemoryOptions_t options = {sizeof options, flags};
    megcorePhysicalMemory_t physical = nullptr;
    EXPECT_OK(megcoreGetMemoryGranularity(dev, &options, &unit));
    EXPECT_OK(megcoreReserveAddresses(dev, &reserved_, 4 * unit));
    EXPECT_OK(megcoreCreatePhysicalMemory(&physical, dev, unit, &options));
    EXPECT_OK(megcoreMapMemory(physical, reserved_));
    EXPECT_OK(megcoreDestroyPhysicalMemory(physical));
    return static_cast<uint8_t*>(reserved_);
  }

  // Pages that megcore knows nothing of, filled with threes.
  uint8_t* hostPages(int protection) {
    void* at = mmap(nullptr, kPages, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    lasting(std::shared_ptr<void>(at, [](void* pages) { munmap(pages, kPages); }));
    memset(at, 3, kPages);
    EXPECT_EQ(mprotect(at, kPages, protection), 0);
    return static_cast<uint8_t*>(at);
  }

  uint8_t* take(size_t size, megcorePool_t pool = nullptr) const {
    void* block = nullptr;
    EXPECT_OK(pool != nullptr ? megcoreMallocFromPool(comp, pool, &block, size)
                              : megcoreMallocAsync(comp, &block, size));
    upload(comp, block, Bytes(size, 3));
    return static_cast<uint8_t*>(block);
  }

  bool isHost = false;
  size_t unit = 0;

 private:
  // Between the range and `other`, each way.
  void addCopies(megcoreMemcpyKind_t kind, uint8_t* other) {
    for (const bool writes : {true, false}) {
      const auto add = [&](const std::string& name, auto copy) {
        operations_.push_back({name + " of kind " + std::to_string(kind) +
                                   (writes ? " from " : " to ") +
                                   (other == good_ ? "the device" : "pageable memory"),
                               writes, Sort::kCopyOrFill, [=](uint8_t* at, size_t size) {
                                 return writes ? copy(at, other, size) : copy(other, at, size);
                               }});
      };
      add("a flat copy", [this, kind](uint8_t* dst, uint8_t* src, size_t size) {
        return megcoreMemcpy(comp, dst, src, size, kind);
      });
      add("a strided copy", [this, kind](uint8_t* dst, uint8_t* src, size_t size) {
        const auto half = static_cast<ptrdiff_t>(size / 2);
        const megcoreStridedCopy_t swap = {sizeof swap, dst, src + half, kind,   size / 2,
                                           1,           {2}, {half},     {-half}};
        return megcoreCopyStrided(comp, &swap);
      });
      add("a batch", [this, kind, other](uint8_t* dst, uint8_t* src, size_t size) {
        const megcoreCopyEntry_t entries[] = {{other + kLarge, other + kLarge + 64, 64},
                                              {dst, src, size}};
        return megcoreCopyBatch(comp, entries, 2, kind);
      });
    }
  }

  megcoreStatus_t launch(const megcoreRange_t& range) const {
    const auto idle = [](const megcoreKernelContext_t*) { return megcoreSuccess; };
    const megcoreRange_t ranges[] = {{good_, 64, kRead}, range};
    const megcoreKernel_t kernel = {sizeof kernel, idle, nullptr, 0, ranges, 2};
    return megcoreLaunchKernel(comp, &kernel);
  }

  megcoreStatus_t sum(uint8_t* dst, const uint8_t* src, size_t size) const {
    return megcoreReduce(comp, dst, src, size, megcoreElementUInt8, megcoreReduceSum);
  }

  void addOthers() {
    const auto add = [&](const char* name, bool writes, Sort sort, auto submit) {
      operations_.push_back({name, writes, sort, submit});
    };
    add("a memset", true, Sort::kCopyOrFill,
        [this](uint8_t* at, size_t size) { return megcoreMemset(comp, at, 9, size); });
    add("a fill", true, Sort::kCopyOrFill,
        [this](uint8_t* at, size_t size) { return megcoreFill(comp, at, "fill", 4, size); });
    add("a value write", true, Sort::kWord,
        [this](uint8_t* at, size_t size) { return megcoreWriteValue(comp, at + size - 8, 9); });
    add("a reduction into it", true, Sort::kOther,
        [this](uint8_t* at, size_t size) { return sum(at, good_, size); });
    add("a reduction from it", false, Sort::kOther,
        [this](uint8_t* at, size_t size) { return sum(good_, at, size); });
    add("a cache hint", false, Sort::kOther, [this](uint8_t* at, size_t size) {
      return megcoreControlCache(comp, at, size, megcoreCacheFlush);
    });
    for (const megcoreAccess_t access : {kRead, kWrite, megcoreAccessReadWrite}) {
      add("a kernel", access != kRead, Sort::kOther, [this, access](uint8_t* at, size_t size) {
        return launch({at, size, access});
      });
    }
  }

  uint8_t* good_ = nullptr;
  void* reserved_ = nullptr;
  std::vector<Operation> operations_;
};

using Addresses = AddressFixture;
INSTANTIATE_TEST_SUITE_P(, Addresses, testing::ValuesIn(handleKinds()),
                         testing::PrintToStringParamName());

TEST_P(Addresses, AReadOnlyMappingIsOnlyRead) {
  NEEDS(megcoreFeatureVirtualMemory);
  uint8_t* at = reserve();
  upload(comp, at, Bytes(kLarge, 3));
  const megcoreStatus_t status = megcoreSetMemoryAccess(dev, at, kRead);
  if (status == megcoreErrorUnsupported) GTEST_SKIP() << megcoreGetLastError();
  EXPECT_OK(status);
  expectAll(megcoreSuccess, kInvalid, at + kLarge);
  EXPECT_BYTES(download(comp, at, kLarge), Bytes(kLarge, 3));
  EXPECT_OK(megcoreSetMemoryAccess(dev, at, megcoreAccessReadWrite));
  expectAll(megcoreSuccess, megcoreSuccess, at + kLarge);
}

TEST_P(Addresses, UnmappedPartsOfAReservationAreRefused) {
  NEEDS(megcoreFeatureVirtualMemory);
  uint8_t* at = reserve();
  // Kernels may need some padding behind their ranges.
  uint8_t* end = at + unit / 2;
  expectAll(megcoreSuccess, megcoreSuccess, end);
  expectAll(kInvalid, kInvalid, at + unit + 8);
  expectAll(kInvalid, kInvalid, at + 3 * unit);
  EXPECT_OK(megcoreUnmapMemory(dev, at));
  expectAll(kInvalid, kInvalid, end);
}

TEST_P(Addresses, ASleepingPoolIsRefused) {
  NEEDS(megcoreFeaturePoolSleep);
  megcorePool_t pool = nullptr;
  EXPECT_OK(megcoreCreatePool(&pool, dev));
  uint8_t* const blocks[] = {take(2 * kLarge, pool), take(300 * kKiB, pool)};
  EXPECT_OK(megcoreSleepPool(pool, megcoreSleepKeepContents));
  for (uint8_t* block : blocks) {
    expectAll(megcoreErrorNotPermitted, megcoreErrorNotPermitted, firstWord(block) + kLarge);
  }
  EXPECT_OK(megcoreWakePool(pool));
  for (uint8_t* block : blocks) {
    EXPECT_BYTES(download(comp, block, 2 * kLarge), Bytes(2 * kLarge, 3));
    expectAll(megcoreSuccess, megcoreSuccess, firstWord(block) + kLarge);
    EXPECT_OK(megcoreFreeAsync(comp, block));
  }
  EXPECT_OK(megcoreDestroyPool(pool));
}

TEST_P(Addresses, AFreedPoolBlockIsRefused) {
  for (const size_t size : {2 * kLarge, 300 * kKiB}) {
    uint8_t* neighbour = take(size);
    uint8_t* freed = take(size);
    expectAll(megcoreSuccess, megcoreSuccess, firstWord(freed) + kLarge);
    EXPECT_OK(megcoreFreeAsync(comp, freed));
    expectOutOfBounds(firstWord(freed) + kLarge);
    EXPECT_OK(megcoreFreeAsync(comp, neighbour));
  }
}

TEST_P(Addresses, APoolBlockEndsBeforeItsNeighbour) {
  for (const size_t size : {2 * kLarge, 300 * kKiB}) {
    uint8_t* const blocks[] = {take(size), take(size), take(size - 4)};
    for (uint8_t* block : {blocks[0], blocks[1]}) expectOutOfBounds(block + size + 8, true);
    expectOutOfBounds(blocks[2] + size);
    for (uint8_t* block : blocks) {
      EXPECT_BYTES(download(comp, block, size - 4), Bytes(size - 4, 3));
      EXPECT_OK(megcoreFreeAsync(comp, block));
    }
  }
}

TEST_P(Addresses, AnAllocationEndsAtItsSize) {
  const Bytes content(2 * kLarge - 4, 3);
  for (uint8_t* memory : {deviceMemory(content), pinnedMemory(content)}) {
    expectOutOfBounds(memory + 2 * kLarge);
    Bytes after(content.size());
    EXPECT_OK(megcoreMemcpy(comp, after.data(), memory, after.size(), kAny));
    EXPECT_BYTES(after, content);
  }
}

TEST_P(Addresses, ARangeMayNotStartBelowAnAllocation) {
  uint8_t* block = take(kPages);
  EXPECT_STATUS(kInvalid, megcoreMemset(comp, deviceMemory(kPages) - 8, 1, kLarge));
  megcoreStridedCopy_t flip = {sizeof flip};
  flip.dst = deviceMemory(kPages);
  flip.src = block;
  flip.elementSize = kLarge;
  flip.rank = 1;
  flip.shape[0] = 2;
  flip.dstStrides[0] = -static_cast<ptrdiff_t>(kLarge);
  flip.srcStrides[0] = kLarge;
  EXPECT_STATUS(kInvalid, megcoreCopyStrided(comp, &flip));
  EXPECT_OK(megcoreFreeAsync(comp, block));
}

TEST_P(Addresses, NoOtherCopyMayOverlapThroughTwoMappings) {
  NEEDS(megcoreFeatureVirtualMemory);
  NEEDS(megcoreFeatureSharing);
  uint8_t* first = reserve(megcoreMemoryShareable);
  uint8_t* second = first + unit;
  megcorePhysicalMemory_t physical = nullptr;
  EXPECT_OK(megcoreOpenPhysicalMemory(&physical, dev, first, nullptr));
  EXPECT_OK(megcoreMapMemory(physical, second));
  EXPECT_OK(megcoreDestroyPhysicalMemory(physical));

  megcoreStridedCopy_t transpose = {sizeof transpose};
  transpose.dst = second;
  transpose.src = first;
  transpose.elementSize = 1;
  transpose.rank = 2;
  transpose.shape[0] = transpose.shape[1] = 8;
  transpose.dstStrides[0] = transpose.srcStrides[1] = 8;
  transpose.dstStrides[1] = transpose.srcStrides[0] = 1;
  EXPECT_STATUS(kInvalid, megcoreCopyStrided(comp, &transpose));
  transpose.dst = second + 64;
  EXPECT_OK(megcoreCopyStrided(comp, &transpose));

  const megcoreCopyEntry_t entries[] = {{first, first + 64, 8}, {second + 4, first + 128, 8}};
  EXPECT_STATUS(kInvalid, megcoreCopyBatch(comp, entries, 2, kAny));
  EXPECT_MENTIONS(megcoreGetLastError(), "overlaps");
}

TEST_P(Addresses, ABufferThatSleepsCannotBeUsed) {
  NEEDS(megcoreFeaturePoolSleep);
  megcorePool_t pool = nullptr;
  Buffer buffer = newBuffer(comp, kPages);
  EXPECT_OK(megcoreOpenDefaultPool(&pool, dev));
  EXPECT_OK(megcoreSleepPool(pool, 0));
  EXPECT_STATUS(megcoreErrorNotPermitted, megcoreUseBuffer(comp, buffer, kWrite, nullptr));
  EXPECT_OK(megcoreWakePool(pool));
  overwrite(comp, buffer, 1);
  destroy({buffer});
  EXPECT_OK(megcoreDestroyPool(pool));
}

TEST_P(Addresses, MemoryRegisteredReadOnlyIsOnlyRead) {
  NEEDS(megcoreFeatureHostRegistration);
  for (const bool isWritable : {true, false}) {
    SCOPED_TRACE(isWritable ? "by the flag" : "by its protection");
    uint8_t* pages = hostPages(isWritable ? PROT_READ | PROT_WRITE : PROT_READ);
    const megcoreStatus_t status =
        megcoreRegisterHostMemory(dev, pages, kPages, isWritable ? megcoreRegisterReadOnly : 0);
    if (status == megcoreErrorUnsupported) GTEST_SKIP() << megcoreGetLastError();
    EXPECT_OK(status);
    expectAll(megcoreSuccess, kInvalid, pages + kPages);
    EXPECT_OK(megcoreUnregisterHostMemory(dev, pages));
    EXPECT_BYTES(bytesAt(pages, kPages), Bytes(kPages, 3));
    if (isWritable && isHost) expectAll(megcoreSuccess, megcoreSuccess, pages + kPages);
  }
}

TEST_P(Addresses, AnotherDevicesRegistrationBindsOnlyWhereTheProcessCannotWrite) {
  if (!onCpu()) GTEST_SKIP() << "other devices take such memory only in copies";
  const Dev other = openOtherBackend();
  for (const bool isWritable : {true, false}) {
    uint8_t* pages = hostPages(isWritable ? PROT_READ | PROT_WRITE : PROT_READ);
    EXPECT_OK(
        megcoreRegisterHostMemory(other, pages, kPages, isWritable ? megcoreRegisterReadOnly : 0));
    expectAll(megcoreSuccess, isWritable ? megcoreSuccess : kInvalid, pages + kPages);
    EXPECT_OK(megcoreSynchronize(comp));
    EXPECT_EQ(pages[kPages - 8] != 3, isWritable);
    EXPECT_OK(megcoreUnregisterHostMemory(other, pages));
  }
}

TEST_P(Addresses, HostMemoryTakesAnyKindAndWhatMegcoreDoesNotKnow) {
  if (!isHost) GTEST_SKIP() << "the device's memory is not the host's";
  uint8_t* pooled = take(kLarge);
  for (uint8_t* memory : {pooled, deviceMemory(Bytes(kLarge)), pinnedMemory(Bytes(kLarge)),
                          lasting(Bytes(kLarge)).data(), hostPages(PROT_READ | PROT_WRITE)}) {
    expectAll(megcoreSuccess, megcoreSuccess, memory + kLarge);
  }
  EXPECT_OK(megcoreFreeAsync(comp, pooled));
}

TEST_P(Addresses, ACopyMayNotOverlapThroughTwoMappings) {
  NEEDS(megcoreFeatureSharing);
  uint8_t* at = reserve(megcoreMemoryShareable);
  uint8_t* alias = at + unit;
  megcorePhysicalMemory_t again = nullptr;
  EXPECT_OK(megcoreOpenPhysicalMemory(&again, dev, at, nullptr));
  EXPECT_OK(megcoreMapMemory(again, alias));
  EXPECT_OK(megcoreDestroyPhysicalMemory(again));
  for (const size_t size : {kSmall, kLarge}) {
    SCOPED_TRACE(size);
    const Bytes content = noise(2 * size, 1);
    upload(comp, at, content);
    for (const auto kind : {kAny, megcoreMemcpyDeviceToDevice}) {
      EXPECT_STATUS(kInvalid, megcoreMemcpy(comp, alias + size - 1, at, size, kind));
      EXPECT_MENTIONS(megcoreGetLastError(), "overlap");
      EXPECT_STATUS(kInvalid, megcoreMemcpy(comp, at, alias + 1, size, kind));
      // This destination wraps around the ring.
      EXPECT_STATUS(kInvalid, megcoreMemcpy(comp, alias - size / 2, at, size, kind));
    }
    EXPECT_BYTES(download(comp, at, 2 * size), content);
    EXPECT_OK(megcoreMemcpy(comp, alias + size, at, size, kAny));
    EXPECT_BYTES(download(comp, at + size, size), bytesAt(content.data(), size));
  }
}

}  // namespace
}  // namespace conformance
