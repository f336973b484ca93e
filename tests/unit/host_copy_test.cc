// Host copies and fills in every variant, and the CPU backend's slots.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstring>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "devices/cpu/backend.h"
#include "hal/host/alloc.h"
#include "hal/host/copy.h"
#include "hal/host/copy_plan.h"

namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kPatternSizes[] = {1, 2, 4, 8, 16};
constexpr char kPattern[] = "0123456789abcdef";

// Memory that ends at an inaccessible page, since sanitizers cannot see into every loop.
class Fenced {
 public:
  explicit Fenced(size_t size) : page_(getpagesize()), size_((size / page_ + 1) * page_) {
    begin_ = static_cast<char*>(
        mmap(nullptr, size_ + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT_EQ(mprotect(end(), page_, PROT_NONE), 0);
  }
  Fenced(const Fenced&) = delete;
  ~Fenced() { munmap(begin_, size_ + page_); }

  char* begin() const { return begin_; }
  char* end() const { return begin_ + size_; }

  // The period is a prime, so a line or piece in the wrong place shows.
  void scramble() {
    constexpr size_t kPeriod = 4093;
    uint32_t state = 1;
    for (size_t i = 0; i < kPeriod; ++i) {
      state = state * 1664525 + 1013904223;
      begin_[i] = static_cast<char>(state >> 24);
    }
    for (size_t at = kPeriod; at < size_; at += kPeriod) {
      std::memcpy(begin_ + at, begin_, std::min(kPeriod, size_ - at));
    }
  }

 private:
  size_t page_;
  size_t size_;
  char* begin_;
};

bool repeats(const char* data, size_t size, const char* pattern, size_t patternSize) {
  return size == 0 || (std::memcmp(data, pattern, patternSize) == 0 &&
                       std::memcmp(data, data + patternSize, size - patternSize) == 0);
}

// A destination at a given distance from a cache line, with margins that must stay as they are.
class Target {
 public:
  explicit Target(size_t capacity) : memory_(capacity + 4 * kMargin) {}

  char* prepare(size_t offset, size_t size) {
    data_ = memory_.begin() + kMargin + offset;
    size_ = size;
    std::memset(data_ - kMargin, '#', size + 2 * kMargin);
    return data_;
  }

  bool marginsIntact() const {
    return repeats(data_ - kMargin, kMargin, "#", 1) && repeats(data_ + size_, kMargin, "#", 1);
  }

 private:
  static constexpr size_t kMargin = 256;
  Fenced memory_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

// Runs the items backwards on the caller, or shares them with a second thread.
struct Pool : megcoreParallel_t {
  explicit Pool(size_t count, bool useThread = false)
      : megcoreParallel_t{count, runJob}, threaded(useThread) {}

  static void runJob(const megcoreParallel_t* self, megcoreParallelFunction_t function, void* user,
                     size_t count) {
    const Pool& pool = *static_cast<const Pool*>(self);
    pool.items += count;
    std::atomic<size_t> taken{0};
    const auto work = [&](size_t thread) {
      for (size_t i = taken++; i < count; i = taken++) function(user, count - 1 - i, thread);
    };
    std::thread helper;
    if (pool.threaded) helper = std::thread(work, 1);
    work(0);
    if (pool.threaded) helper.join();
  }

  bool threaded;
  mutable size_t items = 0;
};

size_t variantCount() {
  size_t count = 0;
  while (mc_line_variant(count) != nullptr) ++count;
  return count;
}

class Variant : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    const mc_line_loops* loops = mc_line_variant(GetParam());
    if (!loops->supported()) GTEST_SKIP() << "this CPU lacks " << loops->name;
    for (const size_t parallel : {size_t{0}, SIZE_MAX}) {
      plans_.push_back({loops, {parallel, 0}, {parallel, 0}, SIZE_MAX, 3 * MC_LINE});
      plans_.push_back({loops, {parallel, SIZE_MAX}, {parallel, SIZE_MAX}, SIZE_MAX, 5 * MC_LINE});
      plans_.push_back({loops, {parallel, SIZE_MAX}, {parallel, SIZE_MAX}, 0, MC_LINE});
    }
  }

  std::vector<mc_copy_plan> plans_;
  Pool pool_{2};
  Target target_{4096};
};

TEST_P(Variant, CopiesAtEveryAlignment) {
  Fenced source(4096);
  source.scramble();
  for (const mc_copy_plan& plan : plans_) {
    for (size_t offset = 0; offset < MC_LINE; ++offset) {
      for (const size_t size : {0, 1, 511, 512, 513, 575, 576, 640, 704, 799, 1024, 3001}) {
        const char* src = source.end() - size;
        char* dst = target_.prepare(offset, size);
        mc_planned_copy(&plan, dst, src, size, &pool_);
        ASSERT_TRUE(std::memcmp(dst, src, size) == 0 && target_.marginsIntact())
            << "plan " << &plan - plans_.data() << ", offset " << offset << ", size " << size;
      }
    }
  }
  EXPECT_GT(pool_.items, 0U);
}

TEST_P(Variant, StreamsAnyNumberOfLines) {
  constexpr size_t kLongest = 7 * 4096;
  Fenced source(kLongest);
  source.scramble();
  Target target(kLongest);
  for (size_t size = 0; size <= kLongest; size += MC_LINE) {
    char* dst = target.prepare(0, size);
    mc_line_variant(GetParam())->stream_copy(dst, source.end() - size, size);
    ASSERT_TRUE(std::memcmp(dst, source.end() - size, size) == 0 && target.marginsIntact()) << size;
  }
}

TEST_P(Variant, CopiesBetweenAddressesThatNearlyAlias) {
  Fenced source(8192);
  source.scramble();
  for (mc_copy_plan plan : plans_) {
    plan.alias_limit = SIZE_MAX;
    for (size_t ahead = 0; ahead <= 32; ++ahead) {
      const size_t size = 2048 + 29 * ahead;
      char* dst = target_.prepare(2 * ahead, size);
      const char* src = source.begin() + (reinterpret_cast<uintptr_t>(dst) - ahead) % 4096;
      mc_planned_copy(&plan, dst, src, size, &pool_);
      ASSERT_TRUE(std::memcmp(dst, src, size) == 0 && target_.marginsIntact()) << ahead;
    }
  }
}

TEST_P(Variant, FillsAtEveryAlignment) {
  for (const mc_copy_plan& plan : plans_) {
    for (const size_t width : kPatternSizes) {
      for (size_t offset = 0; offset < MC_LINE; ++offset) {
        for (size_t size : {496, 512, 577, 650, 750, 3007}) {
          size -= size % width;
          char* dst = target_.prepare(offset, size);
          mc_planned_fill(&plan, dst, kPattern, width, size, &pool_);
          ASSERT_TRUE(repeats(dst, size, kPattern, width) && target_.marginsIntact())
              << "plan " << &plan - plans_.data() << ", pattern of " << width << ", offset "
              << offset << ", size " << size;
        }
      }
    }
  }
  EXPECT_GT(pool_.items, 0U);
}

// From 32 to 48 KiB the destination's first lines are the source of the rest.
TEST_P(Variant, FillsWithPatternsOfAnySize) {
  char pattern[128];
  for (size_t i = 0; i < sizeof pattern; ++i) pattern[i] = static_cast<char>(7 * i + 1);
  Target target(1200 << 10);
  for (const mc_copy_plan& plan : plans_) {
    for (const size_t width : {3, 12, 32, 100, 127, 128}) {
      for (size_t size : {128, 1000, 32800, 49000, 300001, 1100000}) {
        size -= size % width;
        char* dst = target.prepare((size + width) % MC_LINE, size);
        mc_planned_fill(&plan, dst, pattern, width, size, &pool_);
        ASSERT_TRUE(repeats(dst, size, pattern, width) && target.marginsIntact())
            << "plan " << &plan - plans_.data() << ", pattern of " << width << ", size " << size;
      }
    }
  }
  EXPECT_GT(pool_.items, 0U);
}

// These take short cuts if they are mistaken for a shorter pattern, or for zero.
TEST_P(Variant, FillsWithPatternsThatAreNearlyOneByte) {
  for (const mc_copy_plan& plan : plans_) {
    for (size_t odd = 0; odd <= 16; ++odd) {
      char pattern[17] = {};
      pattern[odd] = 1;
      for (const size_t width : kPatternSizes) {
        char* dst = target_.prepare(3, 1024);
        mc_planned_fill(&plan, dst, pattern, width, 1024, &pool_);
        ASSERT_TRUE(repeats(dst, 1024, pattern, width)) << "byte " << odd << " of " << width;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Host, Variant, testing::Range(size_t{0}, variantCount()),
                         [](const auto& one) { return mc_line_variant(one.param)->name; });

TEST(HostFill, EveryShortSize) {
  Target target(1024);
  for (const size_t width : kPatternSizes) {
    for (size_t size = 0; size <= 600; size += width) {
      char* dst = target.prepare(size % 61, size);
      mc_host_fill(dst, kPattern, width, size, nullptr);
      ASSERT_TRUE(repeats(dst, size, kPattern, width) && target.marginsIntact())
          << "pattern of " << width << ", size " << size;
    }
  }
}

TEST(HostFill, ThePatternMayLieInTheDestination) {
  for (const size_t size : {64, 4096}) {
    std::vector<char> data(size);
    std::memcpy(&data[5], kPattern, 16);
    mc_host_fill(data.data(), &data[5], 16, size, nullptr);
    EXPECT_TRUE(repeats(data.data(), size, kPattern, 16)) << size;
  }
}

TEST(HostCopy, TwoThreadsUnderThisMachinesPlan) {
  const mc_copy_plan& plan = *mc_machine_plan();
  const size_t size = std::max(plan.copy.parallel, plan.fill.parallel) + 48;
  Fenced source(size);
  source.scramble();
  Target target(size);
  const Pool copiers(2, true);
  char* dst = target.prepare(7, size);
  mc_host_copy(dst, source.end() - size, size, &copiers);
  EXPECT_TRUE(std::memcmp(dst, source.end() - size, size) == 0 && target.marginsIntact());
  EXPECT_GT(copiers.items, 1U);

  const Pool fillers(2, true);
  mc_host_fill(dst, kPattern, 16, size, &fillers);
  EXPECT_TRUE(repeats(dst, size, kPattern, 16) && target.marginsIntact());
  EXPECT_GT(fillers.items, 1U);
}

int streamed;

TEST(CopyPlan, ThresholdsChooseThreadsAndStreaming) {
  const mc_line_loop count = [](char*, const char*, size_t) { ++streamed; };
  const mc_line_loop other = [](char*, const char*, size_t) {};
  const mc_line_loops loops = {"counting", nullptr, count, other, count, other, other};
  const mc_copy_plan plan = {&loops, {1024, 2048}, {3072, 4096}, 0, 8192};
  std::vector<char> from(4096);
  std::vector<char> to(4096);
  for (const size_t size : {1022, 1024, 2046, 2048, 3070, 3072, 4094, 4096}) {
    for (const size_t threads : {1, 2}) {
      const Pool pool(threads);
      streamed = 0;
      mc_planned_copy(&plan, to.data(), from.data(), size, &pool);
      EXPECT_EQ(pool.items, threads > 1 && size >= 1024 ? 1U : 0U) << size;
      EXPECT_EQ(streamed, size >= 2048 ? 1 : 0) << size;
      pool.items = 0;
      streamed = 0;
      mc_planned_fill(&plan, to.data(), kPattern, 2, size, &pool);
      EXPECT_EQ(pool.items, threads > 1 && size >= 3072 ? 1U : 0U) << size;
      EXPECT_EQ(streamed, size >= 4096 ? 1 : 0) << size;
    }
  }
}

TEST(CopyPlan, FollowsTheCachesWithinBounds) {
  const mc_copy_plan small = mc_plan_for({kMiB / 4, 8 * kMiB});
  const mc_copy_plan large = mc_plan_for({2 * kMiB, 64 * kMiB});
  EXPECT_LT(small.copy.stream, large.copy.stream);
  EXPECT_LT(small.fill.stream, large.fill.stream);
  EXPECT_LT(small.copy.parallel, large.copy.parallel);
  for (const size_t cache : {size_t{0}, size_t{1}, 1024 * kMiB}) {
    const mc_copy_plan plan = mc_plan_for({cache, cache});
    for (const size_t from :
         {plan.copy.parallel, plan.copy.stream, plan.fill.parallel, plan.fill.stream}) {
      EXPECT_GE(from, MC_PLAN_FLOOR) << cache;
      EXPECT_LE(from, 256 * kMiB) << cache;
    }
    EXPECT_EQ(plan.piece % MC_LINE, 0U);
  }
}

TEST(CopyPlan, TakesTheFirstSupportedVariant) {
  const mc_line_loops* chosen = mc_machine_plan()->loops;
  EXPECT_TRUE(chosen->supported());
  for (size_t i = 0; mc_line_variant(i) != chosen; ++i) {
    EXPECT_FALSE(mc_line_variant(i)->supported());
  }
}

char lastFailure[256];

__attribute__((format(printf, 2, 3))) megcoreStatus_t recordFailure(megcoreStatus_t status,
                                                                    const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(lastFailure, sizeof lastFailure, format, arguments);
  va_end(arguments);
  return status;
}

void refuseLog(megcoreLogLevel_t /*level*/, const char* format, ...) {
  ADD_FAILURE() << format;
}

// What /proc/self/smaps says of the mappings that overlap a range.
struct Mappings {
  size_t count = 0;
  bool wantHugePages = false;
};

Mappings mappingsOf(const void* address, size_t size) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  Mappings found;
  bool inside = false;
  std::ifstream smaps("/proc/self/smaps");
  for (std::string line; std::getline(smaps, line);) {
    char* rest = nullptr;
    const uintptr_t from = std::strtoull(line.c_str(), &rest, 16);
    if (*rest == '-') {
      inside = from < begin + size && std::strtoull(rest + 1, nullptr, 16) > begin;
      if (inside) ++found.count;
    } else if (inside && line.rfind("VmFlags:", 0) == 0) {
      found.wantHugePages = line.find(" hg") != std::string::npos;
    }
  }
  return found;
}

class CpuBackend : public testing::Test {
 protected:
  void SetUp() override {
    static const megcoreBackendServices_t services = {sizeof services, recordFailure, refuseLog};
    cpu_ = mc_cpu_backend(&services);
    ASSERT_EQ(cpu_->open(0, nullptr, &device_, &limits_), megcoreSuccess);
  }
  void TearDown() override { cpu_->close(device_); }

  const megcoreBackend_t* cpu_ = nullptr;
  void* device_ = nullptr;
  megcoreBackendLimits_t limits_ = {sizeof limits_};
};

TEST_F(CpuBackend, BlocksAreAlignedAndWritableToTheEnd) {
  for (const size_t size : {size_t{1}, size_t{100}, 2 * kMiB - 1, 2 * kMiB, 2 * kMiB + 1}) {
    void* block = nullptr;
    ASSERT_EQ(cpu_->allocate(device_, size, &block), megcoreSuccess);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % (size < 2 * kMiB ? 64 : 2 * kMiB), 0U) << size;
    std::memset(block, 1, size);
    cpu_->free(device_, block, size);
  }
}

TEST_F(CpuBackend, LargeBlocksAskForHugePagesAndAreUnmappedWhenFreed) {
  const size_t size = 4 * kMiB + 5;
  Fenced probe(size);
  madvise(probe.begin(), size, MADV_HUGEPAGE);
  if (!mappingsOf(probe.begin(), size).wantHugePages) GTEST_SKIP() << "no huge pages here";
  void* block = nullptr;
  ASSERT_EQ(cpu_->allocate(device_, size, &block), megcoreSuccess);
  EXPECT_TRUE(mappingsOf(block, size).wantHugePages);
  cpu_->free(device_, block, size);
  EXPECT_NE(msync(block, 1, MS_ASYNC), 0);
  EXPECT_NE(msync(static_cast<char*>(block) + 4 * kMiB, 1, MS_ASYNC), 0);
}

TEST_F(CpuBackend, AbsurdSizesAreOutOfMemory) {
  void* block = nullptr;
  void* token = nullptr;
  for (const size_t size :
       {SIZE_MAX, SIZE_MAX - 63, SIZE_MAX - 2 * kMiB + 1, SIZE_MAX / 2, size_t{1} << 60}) {
    EXPECT_EQ(cpu_->allocate(device_, size, &block), megcoreErrorMemoryAllocation);
    EXPECT_EQ(cpu_->allocateHost(device_, size, &block, &token), megcoreErrorMemoryAllocation);
    EXPECT_EQ(cpu_->reserve(device_, size, &block), megcoreErrorMemoryAllocation);
    EXPECT_NE(std::strstr(lastFailure, "EiB"), nullptr) << lastFailure;
  }
  EXPECT_EQ(cpu_->allocate(device_, limits_.maxAllocation + 1, &block),
            megcoreErrorMemoryAllocation);
  EXPECT_EQ(block, nullptr);
}

TEST_F(CpuBackend, AFullHeapIsOutOfMemory) {
  void* block = nullptr;
  mc_alloc_set_hook([] { return true; });
  EXPECT_EQ(cpu_->allocate(device_, 100, &block), megcoreErrorMemoryAllocation);
  mc_alloc_set_hook(nullptr);
  EXPECT_NE(std::strstr(lastFailure, "100 B"), nullptr) << lastFailure;
}

TEST_F(CpuBackend, AForkedChildHasItsOwnCopy) {
  void* block = nullptr;
  ASSERT_EQ(cpu_->allocate(device_, 2 * kMiB, &block), megcoreSuccess);
  volatile char* byte = static_cast<char*>(block);
  *byte = 7;
  const pid_t child = fork();
  if (child == 0) {
    const char inherited = *byte;
    *byte = 8;
    _exit(inherited);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 7);
  EXPECT_TRUE(*byte == 7);
  cpu_->free(device_, block, 2 * kMiB);
}

// Linux gives 3: the pages, and the addresses on either side. qemu lists each step apart.
size_t mappingsAfterTwoPlainCommits(size_t page) {
  char* range =
      static_cast<char*>(mmap(nullptr, 5 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  EXPECT_EQ(mprotect(range + page, 2 * page, PROT_READ | PROT_WRITE), 0);
  EXPECT_EQ(mprotect(range + 3 * page, page, PROT_READ | PROT_WRITE), 0);
  const size_t count = mappingsOf(range, 5 * page).count;
  munmap(range, 5 * page);
  return count;
}

TEST_F(CpuBackend, PagesComeAndGoWithinOneMapping) {
  const size_t page = limits_.pageSize;
  ASSERT_EQ(page, 2 * kMiB);
  void* range = nullptr;
  ASSERT_EQ(cpu_->reserve(device_, 512 * page, &range), megcoreSuccess);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(range) % page, 0U);
  EXPECT_LE(mappingsOf(range, 512 * page).count, 1U);

  char* bytes = static_cast<char*>(range);
  ASSERT_EQ(cpu_->commit(device_, {range, page}, 2 * page), megcoreSuccess);
  ASSERT_EQ(cpu_->commit(device_, {range, 3 * page}, page), megcoreSuccess);
  const size_t mappings = mappingsOf(range, 512 * page).count;
  EXPECT_LE(mappings, mappingsAfterTwoPlainCommits(page));
  bytes[2 * page - 1] = bytes[2 * page] = bytes[3 * page] = 1;
  cpu_->decommit(device_, {range, 2 * page}, page);
  unsigned char resident = 1;
  ASSERT_EQ(mincore(bytes + 2 * page, 1, &resident), 0);
  EXPECT_EQ(resident & 1, 0);
  EXPECT_TRUE(bytes[2 * page - 1] == 1 && bytes[3 * page] == 1);
  EXPECT_EQ(mappingsOf(range, 512 * page).count, mappings);

  cpu_->decommit(device_, {range, page}, page);
  cpu_->decommit(device_, {range, 3 * page}, page);
  cpu_->unreserve(device_, range, 512 * page);
}

TEST_F(CpuBackend, CopiesAndFillsHonourOffsets) {
  char text[] = "abcdefgh";
  const megcoreBackendCopy_t copy = {{text, 5}, {text, 1}, 2, megcoreMemcpyDeviceToDevice};
  EXPECT_EQ(cpu_->copy(device_, &copy, nullptr), megcoreSuccess);
  const megcoreBackendFill_t fill = {{text, 1}, 4, 2, {'x', 'y'}};
  EXPECT_EQ(cpu_->fill(device_, &fill, nullptr), megcoreSuccess);
  EXPECT_STREQ(text, "axyxybch");
}

TEST_F(CpuBackend, DescribesThisMachine) {
  megcoreBackendProperties_t properties = {sizeof properties};
  ASSERT_EQ(cpu_->describe(device_, &properties), megcoreSuccess);
  EXPECT_STRNE(properties.name, "");
  EXPECT_EQ(properties.cores, mc_usable_cpus());
  EXPECT_GT(properties.totalBytes, 0U);
  EXPECT_LE(properties.freeBytes, properties.totalBytes);
}

}  // namespace
