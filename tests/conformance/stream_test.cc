// Value writes and waits, reductions, cache hints, and the calls for tuners.
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <thread>

#include "tests/conformance/child.h"
#include "tests/conformance/fixture.h"

namespace conformance {
namespace {

SUITE_ON_EACH_KIND(Value);
using ValueWait = Fixture;
SUITE_ON_EACH_KIND(Reduce);
SUITE_ON_EACH_KIND(Cache);

constexpr auto kInvalid = megcoreErrorInvalidArgument;
constexpr auto kAcross = megcoreMemcpyDeviceToDevice;
constexpr size_t kSize = 4096;
constexpr int64_t kGlanceNs = 5000000;
constexpr uint64_t kPattern = 0x0102030405060708;

// The low `size` bytes of each value.
Bytes packed(const std::vector<uint64_t>& values, size_t size = 8) {
  Bytes bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i) memcpy(&bytes[i * size], &values[i], size);
  return bytes;
}

uint64_t* wordAt(uint8_t* host) {
  return reinterpret_cast<uint64_t*>(host);
}

uint8_t* deviceWords(Fixture& test, const std::vector<uint64_t>& values) {
  uint8_t* words = firstWord(test.deviceMemory(8 * values.size() + 8));
  Fixture::upload(test.comp, words, packed(values));
  return words;
}

TEST_P(Value, IsWrittenInOrderAndTouchesNoNeighbour) {
  covers(megcoreFeatureValueWrites);
  uint8_t* words = deviceWords(*this, {7, 7, 7, 7});
  const Gate gate(comp, Hold::kBriefly);
  EXPECT_OK(megcoreWriteValue(comp, words + 8, 1));
  EXPECT_OK(megcoreMemcpy(comp, words, words + 8, 8, kAcross));
  EXPECT_OK(megcoreWriteValue(comp, words + 8, kPattern));
  EXPECT_OK(megcoreWriteValue(comp, words + 24, UINT64_MAX));
  EXPECT_BYTES(download(comp, words, 32), packed({1, kPattern, 7, UINT64_MAX}));
}

TEST_P(Value, InPinnedMemoryTellsTheHostThatEarlierWorkIsDone) {
  covers(megcoreFeatureValueWrites);
  const uint8_t* memory = deviceMemory(noise(kSize, 1));
  uint8_t* result = pinnedMemory(Bytes(kSize, 0));
  uint64_t* flag = wordAt(pinnedMemory(packed({0})));
  const Gate gate(comp, Hold::kBriefly);
  EXPECT_OK(megcoreMemcpy(comp, result, memory, kSize, megcoreMemcpyDeviceToHost));
  ASSERT_TRUE(EXPECT_OK(megcoreWriteValue(comp, flag, kPattern)));
  // The supervisor ends this wait.
  while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) != kPattern) usleep(200);
  EXPECT_BYTES(bytesAt(result, kSize), noise(kSize, 1));
}

TEST_P(Value, BadArgumentsAreRefusedByName) {
  covers(megcoreFeatureValueWrites);
  uint8_t* words = deviceWords(*this, {1, 1});
  EXPECT_STATUS(kInvalid, megcoreWriteValue(comp, nullptr, 1));
  EXPECT_STATUS(kInvalid, megcoreWriteValue(comp, words + 4, 1));
  EXPECT_MENTIONS(megcoreGetLastError(), "multiple of 8");
  EXPECT_STATUS(kInvalid, megcoreWaitValue(comp, words, 1, megcoreWaitForce32Bit));
  EXPECT_MENTIONS(megcoreGetLastError(), "condition");
  EXPECT_STATUS(kInvalid, megcoreWaitValue(comp, words, 0, megcoreWaitAnyBitSet));
  EXPECT_STATUS(kInvalid, megcoreWaitValue(comp, words, 0, megcoreWaitAnyBitClear));
  if (support(megcoreFeatureValueWaits) == megcoreSupportAbsent) {
    EXPECT_STATUS(megcoreErrorUnsupported, megcoreWaitValue(comp, words, 1, megcoreWaitEqual));
    EXPECT_MENTIONS(megcoreGetLastError(), "value waits");
  }
  EXPECT_BYTES(download(comp, words, 16), packed({1, 1}));
}

TEST_P(Value, AWaitIsEndedByAnotherThread) {
  NEEDS(megcoreFeatureValueWaits);
  uint8_t* word = deviceWords(*this, {0});
  uint8_t* data = deviceMemory(Bytes(kSize, 0));
  const Comp writer = newHandle();
  std::thread other([&] {
    usleep(5000);
    upload(writer, data, noise(kSize, 2));
    EXPECT_OK(megcoreWriteValue(writer, word, 1));
  });
  EXPECT_OK(megcoreWaitValue(comp, word, 1, megcoreWaitEqual));
  EXPECT_BYTES(download(comp, data, kSize), noise(kSize, 2));
  other.join();
}

TEST_F(ValueWait, HoldsUntilItsConditionIsMet) {
  NEEDS(megcoreFeatureValueWaits);
  const struct {
    megcoreWaitCondition_t condition;
    uint64_t value;
    uint64_t holds;
    uint64_t passes;
  } cases[] = {{megcoreWaitAtLeast, 5, 4, 5},
               {megcoreWaitAtLeast, 5, UINT64_MAX, uint64_t{1} << 40},
               {megcoreWaitAtLeast, UINT64_MAX, UINT64_MAX - 1, 2},
               {megcoreWaitEqual, 5, (uint64_t{1} << 32) + 5, 5},
               {megcoreWaitAnyBitSet, 0x30, ~uint64_t{0x30}, 0x10},
               {megcoreWaitAnyBitClear, 0x30, 0x30, ~uint64_t{0x10}}};
  const Comp writer = newHandle();
  for (const auto& wait : cases) {
    SCOPED_TRACE(&wait - cases);
    uint8_t* word = deviceWords(*this, {wait.holds});
    EXPECT_OK(megcoreWaitValue(comp, word, wait.value, wait.condition));
    EXPECT_STATUS(megcoreNotReady, megcoreSynchronizeEvent(record(comp), kGlanceNs));
    EXPECT_OK(megcoreWriteValue(writer, word, wait.passes));
    EXPECT_BYTES(download(comp, word, 8), packed({wait.passes}));
  }
}

TEST_F(ValueWait, OrdersTwoHandlesThatTakeTurns) {
  NEEDS(megcoreFeatureValueWaits);
  constexpr size_t kTurns = 24;
  uint8_t* turn = deviceWords(*this, {0});
  uint8_t* shared = deviceMemory(Bytes(kSize, 0));
  uint8_t* history = deviceMemory(Bytes(kTurns * kSize, 0));
  const Comp producer = newHandle();
  Bytes expected;
  for (size_t i = 0; i < kTurns; ++i) {
    EXPECT_OK(megcoreWaitValue(producer, turn, 2 * i, megcoreWaitAtLeast));
    EXPECT_OK(megcoreMemset(producer, shared, static_cast<int>(i + 1), kSize));
    EXPECT_OK(megcoreWriteValue(producer, turn, 2 * i + 1));
    EXPECT_OK(megcoreWaitValue(comp, turn, 2 * i + 1, megcoreWaitEqual));
    EXPECT_OK(megcoreMemcpy(comp, history + i * kSize, shared, kSize, kAcross));
    EXPECT_OK(megcoreWriteValue(comp, turn, 2 * i + 2));
    expected.insert(expected.end(), kSize, static_cast<uint8_t>(i + 1));
  }
  EXPECT_BYTES(download(comp, history, expected.size()), expected);
}

TEST_F(ValueWait, HoldsUpNoOtherHandlesHostFunctionAndDestroyingWaitsForIt) {
  NEEDS(megcoreFeatureValueWaits);
  uint8_t* allocation = deviceMemory(Bytes(16, 0));
  uint8_t* word = firstWord(allocation);
  const Comp writer = newHandle();
  auto& written = lasting<bool>();
  EXPECT_OK(megcoreWaitValue(comp, word, 1, megcoreWaitEqual));
  const Gate gate(writer, Hold::kBriefly);
  onHost(writer, [&] { written = true; });
  EXPECT_OK(megcoreWriteValue(writer, word, 1));
  EXPECT_OK(megcoreFree(dev, disown(allocation)));
  EXPECT_OK(megcoreDestroyComputingHandle(disown(comp)));
  EXPECT_TRUE(gate.passed());
  EXPECT_OK(megcoreSynchronize(writer));
  EXPECT_TRUE(written);
}

TEST_F(ValueWait, OnPinnedMemoryIsEndedByTheHostOrRefused) {
  NEEDS(megcoreFeatureValueWaits);
  uint64_t* flag = wordAt(pinnedMemory(packed({0})));
  const megcoreStatus_t status = megcoreWaitValue(comp, flag, 1, megcoreWaitEqual);
  if (status == megcoreErrorUnsupported && infoOf(comp).kind == megcoreComputingBackendQueue) {
    EXPECT_MENTIONS(megcoreGetLastError(), "host memory");
    return;
  }
  EXPECT_OK(status);
  EXPECT_STATUS(megcoreNotReady, megcoreSynchronizeEvent(record(comp), kGlanceNs));
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  EXPECT_OK(megcoreSynchronize(comp));
}

TEST_F(ValueWait, IsReleasedWhenItsHandleFails) {
  NEEDS(megcoreFeatureValueWaits);
  NEEDS_HOLDING(comp);
  uint8_t* word = deviceWords(*this, {0});
  Gate gate(comp, Hold::kUntilOpened);
  injectFailure(comp);
  EXPECT_OK(megcoreWaitValue(comp, word, 2, megcoreWaitEqual));
  EXPECT_OK(megcoreWaitValue(comp, word, 1, megcoreWaitEqual));
  EXPECT_OK(megcoreWaitValue(comp, word, 1, megcoreWaitAnyBitClear));
  EXPECT_OK(megcoreWaitValue(comp, word, 8, megcoreWaitAnyBitSet));
  gate.open();
  EXPECT_STATUS(kInjected, megcoreSynchronize(comp));
  EXPECT_MENTIONS(megcoreGetLastError(), kInjectedText);
  EXPECT_STATUS(kInjected, megcoreWaitValue(comp, word, 3, megcoreWaitEqual));
}

TEST_F(ValueWait, IsReleasedByTheFailureOfAnEventWhileACallbackWaits) {
  NEEDS(megcoreFeatureValueWaits);
  NEEDS_HOLDING(comp);
  const uint8_t* word = deviceWords(*this, {0});
  const Comp source = newHandle();
  Gate gate(source, Hold::kUntilOpened);
  injectFailure(source);
  const megcoreEvent_t failing = record(source);
  EXPECT_OK(megcoreWaitEvent(comp, failing));
  EXPECT_OK(megcoreWaitValue(comp, word, 1, megcoreWaitEqual));
  struct Watcher {
    Comp waiting;
    std::atomic<int> status{megcoreNotReady};
  } watcher{comp};
  const auto synchronize = [](void* user, megcoreStatus_t /*status*/) {
    auto* self = static_cast<Watcher*>(user);
    self->status = megcoreSynchronize(self->waiting);
  };
  ASSERT_TRUE(EXPECT_OK(megcoreAddEventCallback(failing, synchronize, &watcher)));
  gate.open();
  while (watcher.status == megcoreNotReady) usleep(1000);
  EXPECT_EQ(watcher.status, kInjected);
}

TEST_F(ValueWait, OfAnotherHandleNeverTakesAReleaseForTheWrite) {
  NEEDS(megcoreFeatureValueWaits);
  NEEDS_HOLDING(comp);
  uint8_t* word = deviceWords(*this, {0});
  const Comp bystander = newHandle();
  EXPECT_OK(megcoreWaitValue(bystander, word, 1, megcoreWaitEqual));
  const megcoreEvent_t passed = record(bystander);
  Gate gate(comp, Hold::kUntilOpened);
  injectFailure(comp);
  EXPECT_OK(megcoreWaitValue(comp, word, 1, megcoreWaitEqual));
  gate.open();
  EXPECT_STATUS(kInjected, megcoreSynchronize(comp));
  if (infoOf(comp).kind == megcoreComputingBackendQueue) {
    EXPECT_STATUS(kInjected, megcoreSynchronizeEvent(passed, -1));
    EXPECT_MENTIONS(megcoreGetLastError(), "overwritten");
  } else {
    EXPECT_STATUS(megcoreNotReady, megcoreSynchronizeEvent(passed, kGlanceNs));
    EXPECT_OK(megcoreWriteValue(newHandle(), word, 1));
    EXPECT_OK(megcoreSynchronize(bystander));
  }
}

// For a child process: a handle that waits for a word to become 1. Nothing is released.
struct Waiting {
  Dev dev = nullptr;
  Comp comp = nullptr;
  Comp writer = nullptr;
  void* word = nullptr;

  Waiting() {
    megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
    REQUIRE_OK(megcoreOpenDevice(&dev, settings().spec.c_str()));
    REQUIRE_OK(megcoreCreateAsyncComputingHandle(&comp, dev, 0));
    REQUIRE_OK(megcoreCreateAsyncComputingHandle(&writer, dev, 0));
    REQUIRE_OK(megcoreMalloc(dev, &word, 16));
    word = firstWord(word);
    REQUIRE_OK(megcoreWriteValue(comp, word, 0));
    REQUIRE_OK(megcoreSynchronize(comp));
    REQUIRE_OK(megcoreWaitValue(comp, word, 1, megcoreWaitEqual));
  }
};

TEST_F(ValueWait, StaysBehindAtAFork) {
  NEEDS(megcoreFeatureValueWaits);
  const auto scenario = [] {
    Waiting parent;
    const auto child = [](void* user) {
      const Comp inherited = static_cast<Waiting*>(user)->comp;
      REQUIRE(megcoreSynchronize(inherited) == megcoreErrorForked);
      REQUIRE_OK(megcoreDestroyComputingHandle(inherited));
    };
    REQUIRE(runInFork(child, &parent).empty());
    REQUIRE_OK(megcoreWriteValue(parent.writer, parent.word, 1));
    REQUIRE_OK(megcoreSynchronize(parent.comp));
  };
  EXPECT_EQ(runInChild(scenario), "");
}

TEST_F(ValueWait, DoesNotHoldUpExit) {
  NEEDS(megcoreFeatureValueWaits);
  const auto scenario = [] {
    REQUIRE(atexit([] { _exit(0); }) == 0);
    const Waiting never;
    exit(3);
  };
  EXPECT_EQ(runInChild(scenario), "");
}

// An element type, with arithmetic that shares nothing with the library's.
struct Type {
  megcoreElementType_t type;
  size_t size;
  int fractionBits;  // 0 for an integer
  bool isSigned;

  uint64_t signBit() const { return uint64_t{1} << (8 * size - 1); }
  uint64_t infinity() const { return (signBit() - 1) >> fractionBits << fractionBits; }
  int bias() const { return static_cast<int>(infinity() >> fractionBits) / 2; }
  bool isNan(uint64_t bits) const { return fractionBits != 0 && (bits & ~signBit()) > infinity(); }

  double decode(uint64_t bits) const {
    const bool negative = isSigned && (bits & signBit()) != 0;
    if (fractionBits == 0) {
      return static_cast<double>(bits) - (negative ? 2 * static_cast<double>(signBit()) : 0);
    }
    const uint64_t magnitude = bits & ~signBit();
    const int exponent = std::max(1, static_cast<int>(magnitude >> fractionBits));
    const uint64_t digits = magnitude - (static_cast<uint64_t>(exponent - 1) << fractionBits);
    const double value = magnitude == infinity() ? INFINITY
                                                 : std::ldexp(static_cast<double>(digits),
                                                              exponent - bias() - fractionBits);
    return negative ? -value : value;
  }

  uint64_t encode(double value) const {
    const uint64_t sign = std::signbit(value) ? signBit() : 0;
    if (std::isnan(value)) return signBit() - 1;
    if (std::isinf(value)) return sign | infinity();
    const int exponent = value == 0 ? 1 : std::max(1, std::ilogb(value) + bias());
    const double digits = std::rint(std::ldexp(std::fabs(value), fractionBits + bias() - exponent));
    return sign | std::min(infinity(), (static_cast<uint64_t>(exponent - 1) << fractionBits) +
                                           static_cast<uint64_t>(digits));
  }

  uint64_t reduce(megcoreReduction_t reduction, uint64_t a, uint64_t b) const {
    if (isNan(a) || isNan(b)) return encode(NAN);
    const double x = decode(a);
    const double y = decode(b);
    if (reduction == megcoreReduceSum) return fractionBits == 0 ? a + b : encode(x + y);
    const bool less = x < y || (x == y && std::signbit(x));
    return less == (reduction == megcoreReduceMin) ? a : b;
  }

  // Applies `change` to each element, with its index.
  template <typename Change>
  Bytes each(Bytes bytes, Change change) const {
    for (size_t at = 0; at < bytes.size(); at += size) {
      const uint64_t bits = change(element(bytes, at), at);
      memcpy(&bytes[at], &bits, size);
    }
    return bytes;
  }

  uint64_t element(const Bytes& bytes, size_t at) const {
    uint64_t bits = 0;
    memcpy(&bits, &bytes[at], size);
    return bits;
  }

  Bytes reduce(megcoreReduction_t reduction, const Bytes& dst, const Bytes& src) const {
    return each(dst, [&](uint64_t a, size_t at) { return reduce(reduction, a, element(src, at)); });
  }

  Bytes withOneNan(const Bytes& bytes) const {
    return each(bytes, [&](uint64_t a, size_t /*at*/) { return isNan(a) ? encode(NAN) : a; });
  }

  // Zeroes, subnormals, ties, the largest values, infinities and NaNs; or an integer's ends.
  std::vector<uint64_t> edges() const {
    std::vector<uint64_t> values = {0, 1, 3, signBit() - 1};
    if (fractionBits != 0) {
      const uint64_t smallest = uint64_t{1} << fractionBits;
      const double halfStep = std::ldexp(1, -fractionBits - 1);
      values.insert(
          values.end(),
          {smallest - 1, smallest, encode(1), encode(1) + 1, encode(halfStep), encode(halfStep) + 1,
           encode(std::ldexp(halfStep, bias())), infinity() - 1, infinity(), infinity() + 1});
    }
    for (size_t i = 0, count = values.size(); i < count; ++i) {
      values.push_back(values[i] | signBit());
    }
    return values;
  }
};

constexpr Type kTypes[] = {
    {megcoreElementFloat32, 4, 23, true}, {megcoreElementFloat16, 2, 10, true},
    {megcoreElementBFloat16, 2, 7, true}, {megcoreElementInt8, 1, 0, true},
    {megcoreElementInt16, 2, 0, true},    {megcoreElementInt32, 4, 0, true},
    {megcoreElementUInt8, 1, 0, false},   {megcoreElementUInt16, 2, 0, false},
    {megcoreElementUInt32, 4, 0, false}};
constexpr Type kFloat = kTypes[0];
constexpr Type kHalf = kTypes[1];
constexpr Type kInt = kTypes[5];

TEST_P(Reduce, GivesTheDefinedResultForEveryTypeAtItsEdges) {
  covers(megcoreFeatureReductions);
  uint8_t* dst = deviceMemory(2 * kSize);
  uint8_t* src = deviceMemory(2 * kSize);
  for (const Type& type : kTypes) {
    std::vector<uint64_t> left;
    std::vector<uint64_t> right;
    const std::vector<uint64_t> edges = type.edges();
    for (const uint64_t edge : edges) {
      left.insert(left.end(), edges.size(), edge);
      right.insert(right.end(), edges.begin(), edges.end());
    }
    Bytes a = noise(2 * kSize, 1);
    Bytes b = noise(2 * kSize, 2);
    std::copy_n(packed(left, type.size).begin(), left.size() * type.size, a.begin());
    std::copy_n(packed(right, type.size).begin(), right.size() * type.size, b.begin());
    upload(comp, src, b);
    for (const auto reduction : {megcoreReduceSum, megcoreReduceMin, megcoreReduceMax}) {
      SCOPED_TRACE("type " + std::to_string(type.type) + ", reduction " +
                   std::to_string(reduction));
      upload(comp, dst, a);
      EXPECT_OK(megcoreReduce(comp, dst, src, a.size(), type.type, reduction));
      EXPECT_BYTES(type.withOneNan(download(comp, dst, a.size())), type.reduce(reduction, a, b));
    }
    EXPECT_BYTES(download(comp, src, b.size()), b);
  }
}

TEST_P(Reduce, IgnoresTheCallersRoundingMode) {
  covers(megcoreFeatureReductions);
  uint8_t* floats = deviceMemory(packed({kFloat.encode(1), kFloat.encode(0x1p-30)}, 4));
  const int mode = fegetround();
  fesetround(FE_UPWARD);
  EXPECT_OK(megcoreReduce(comp, floats, floats + 4, 4, kFloat.type, megcoreReduceSum));
  EXPECT_EQ(fegetround(), FE_UPWARD);
  fesetround(mode);
  EXPECT_BYTES(download(comp, floats, 4), packed({kFloat.encode(1)}, 4));
}

TEST_P(Reduce, TakesAnyElementAsItsStartAndPinnedMemoryOnEitherSide) {
  covers(megcoreFeatureReductions);
  const Bytes a = noise(256, 3);
  const Bytes b = noise(256, 4);
  for (unsigned pinned = 0; pinned < 4; ++pinned) {
    for (const size_t count : {1, 7, 101}) {
      uint8_t* dst = (pinned & 1) != 0 ? pinnedMemory(a) : deviceMemory(a);
      const uint8_t* src = (pinned & 2) != 0 ? pinnedMemory(b) : deviceMemory(b);
      const size_t size = count * kHalf.size;
      EXPECT_OK(megcoreReduce(comp, dst + 6, src + 18, size, kHalf.type, megcoreReduceSum));
      Bytes expected = a;
      const Bytes sum = kHalf.reduce(megcoreReduceSum, bytesAt(&a[6], size), bytesAt(&b[18], size));
      std::copy(sum.begin(), sum.end(), &expected[6]);
      Bytes actual(a.size());
      EXPECT_OK(megcoreMemcpy(comp, actual.data(), dst, a.size(), megcoreMemcpyDefault));
      EXPECT_BYTES(kHalf.withOneNan(actual), kHalf.withOneNan(expected));
    }
  }
}

TEST_P(Reduce, RunsInOrderOverALargeRange) {
  covers(megcoreFeatureReductions);
  constexpr size_t kLarge = kMiB + 12;
  const Bytes content = noise(kLarge, 5);
  uint8_t* dst = deviceMemory(kLarge);
  uint8_t* src = deviceMemory(content);
  const Gate gate(comp, Hold::kBriefly);
  EXPECT_OK(megcoreMemset(comp, dst, 1, kLarge));
  EXPECT_OK(megcoreReduce(comp, dst, src, kLarge, kInt.type, megcoreReduceSum));
  EXPECT_OK(megcoreReduce(comp, dst, src, kLarge, kInt.type, megcoreReduceSum));
  EXPECT_OK(megcoreMemset(comp, src, 0, kLarge));
  EXPECT_BYTES(download(comp, dst, kLarge),
               kInt.each(content, [](uint64_t b, size_t /*at*/) { return 0x01010101 + 2 * b; }));
}

TEST_P(Reduce, BadArgumentsAreRefusedByName) {
  misusesMemoryOnPurpose();
  covers(megcoreFeatureReductions);
  uint8_t* memory = deviceMemory(noise(kSize, 6));
  const auto refused = [&](void* dst, const void* src, size_t size, const char* reason) {
    EXPECT_STATUS(kInvalid, megcoreReduce(comp, dst, src, size, kInt.type, megcoreReduceSum));
    EXPECT_MENTIONS(megcoreGetLastError(), reason);
  };
  refused(nullptr, memory, 4, "dst");
  refused(memory, memory + 66, 4, "src");
  refused(memory, memory + 64, 6, "sizeInBytes");
  refused(memory, memory + 64, 68, "overlap");
  refused(memory, memory, 4, "overlap");
  refused(memory, memory + kSize - 4, 8, "src");
  EXPECT_STATUS(kInvalid, megcoreReduce(comp, memory, memory + 64, 4, megcoreElementForce32Bit,
                                        megcoreReduceSum));
  EXPECT_STATUS(kInvalid,
                megcoreReduce(comp, memory, memory + 64, 4, kInt.type, megcoreReduceForce32Bit));
  EXPECT_OK(megcoreReduce(comp, nullptr, nullptr, 0, kInt.type, megcoreReduceSum));
  EXPECT_BYTES(download(comp, memory, kSize), noise(kSize, 6));
}

TEST_P(Cache, HintsLoseNoByte) {
  if (support(megcoreFeatureCacheHints) != megcoreSupportAbsent) covers(megcoreFeatureCacheHints);
  uint8_t* memory = deviceMemory(kSize);
  const uint8_t* pinned = pinnedMemory(Bytes(kSize, 9));
  for (const auto action : {megcoreCachePrefetch, megcoreCacheFlush, megcoreCacheInvalidate}) {
    EXPECT_OK(megcoreMemset(comp, memory, action + 1, kSize));
    EXPECT_OK(megcoreControlCache(comp, memory + 3, kSize - 3, action));
    EXPECT_OK(megcoreControlCache(comp, pinned, kSize, action));
    EXPECT_OK(megcoreControlCache(comp, nullptr, 0, action));
    EXPECT_BYTES(download(comp, memory, kSize), Bytes(kSize, action + 1));
  }
  EXPECT_STATUS(kInvalid, megcoreControlCache(comp, nullptr, 1, megcoreCacheFlush));
  EXPECT_STATUS(kInvalid, megcoreControlCache(comp, memory, 1, megcoreCacheForce32Bit));
}

TEST_P(Value, OperationsRunAgainFromACommandList) {
  NEEDS(megcoreFeatureValueWaits);
  uint8_t* words = deviceWords(*this, {0, 0});
  Comp recorder = nullptr;
  megcoreCommandList_t list = nullptr;
  ASSERT_TRUE(EXPECT_OK(megcoreBeginCommandList(&recorder, dev)));
  EXPECT_OK(megcoreWriteValue(recorder, words + 8, 5));
  EXPECT_OK(megcoreWaitValue(recorder, words + 8, 5, megcoreWaitEqual));
  EXPECT_OK(megcoreControlCache(recorder, words, 16, megcoreCachePrefetch));
  EXPECT_OK(megcoreReduce(recorder, words, words + 8, 8, kInt.type, megcoreReduceSum));
  EXPECT_OK(megcoreEndCommandList(recorder, &list));
  EXPECT_BYTES(download(comp, words, 16), packed({0, 0}));
  for (int run = 0; run < 3; ++run) EXPECT_OK(megcoreRunCommandList(comp, list));
  EXPECT_OK(megcoreDestroyCommandList(list));
  EXPECT_BYTES(download(comp, words, 16), packed({15, 5}));
}

size_t liveBytes(Dev device) {
  megcoreMemoryStats_t stats = {sizeof stats};
  EXPECT_OK(megcoreGetMemoryStats(device, &stats));
  return stats.liveBytes;
}

// Counts its calls in the int at `user`. They take at least 0, 3, 2 and 1 ms, and so on round.
megcoreStatus_t sleepLessEachTime(void* user, Comp computing) {
  static const useconds_t lengths[] = {0, 3000, 2000, 1000};
  const auto sleep = [](void* length, megcoreStatus_t /*soFar*/) {
    usleep(*static_cast<const useconds_t*>(length));
    return megcoreSuccess;
  };
  const int call = (*static_cast<int*>(user))++;
  return megcoreDispatch(computing, sleep, const_cast<useconds_t*>(&lengths[call % 4]));
}

using Tuning = Fixture;

TEST_F(Tuning, EvictionTakesItsSizeFromTheDeviceAndKeepsOneBuffer) {
  if (info.cacheBytes == 0 && !onCpu()) {
    EXPECT_STATUS(megcoreErrorUnsupported, megcoreEvictCache(comp));
    EXPECT_MENTIONS(megcoreGetLastError(), "eviction");
    return;
  }
  if (!hasRoomFor(3 * info.cacheBytes)) GTEST_SKIP() << "no room for the buffer";
  const uint8_t* memory = deviceMemory(noise(kSize, 7));
  const size_t before = liveBytes(dev);
  EXPECT_OK(megcoreEvictCache(comp));
  const size_t buffer = liveBytes(dev) - before;
  EXPECT_GE(buffer, info.cacheBytes);
  // Two handles may fill it at once, with the same byte, but ThreadSanitizer would object.
  EXPECT_OK(megcoreSynchronize(comp));
  int calls = 0;
  int64_t time = 0;
  EXPECT_OK(megcoreTimeWork(newHandle(), sleepLessEachTime, &calls, megcoreTimeCold, &time, 1));
  EXPECT_GE(time, 2900000);
  EXPECT_EQ(liveBytes(dev), before + buffer);
  EXPECT_BYTES(download(comp, memory, kSize), noise(kSize, 7));
}

TEST_P(Cache, WarmRunsAreTimedAndSorted) {
  covers(megcoreFeatureEventTiming);
  int calls = 0;
  std::vector<int64_t> times(19, -1);
  EXPECT_OK(megcoreTimeWork(comp, sleepLessEachTime, &calls, 0, times.data(), times.size()));
  EXPECT_EQ(calls, 20);
  EXPECT_TRUE(std::is_sorted(times.begin(), times.end()));
  EXPECT_GE(times[0], 0);
  // Five runs each slept for 1, 2 and 3 ms.
  EXPECT_GE(times[4], 900000);
  EXPECT_GE(times[9], 1900000);
  EXPECT_GE(times[14], 2900000);
}

TEST_F(Tuning, AnErrorOfTheWorkEndsTheCallAndSparesTheHandle) {
  int calls = 0;
  int reports = 0;
  int64_t times[4] = {-1, -1, -1, -1};
  const auto failThird = [](void* count, Comp computing) {
    return megcoreMemset(computing, nullptr, 0, ++*static_cast<int*>(count) == 3 ? 1 : 0);
  };
  megcoreSetErrorHandler([](megcoreStatus_t, const char*, void* n) { ++*static_cast<int*>(n); },
                         &reports);
  EXPECT_STATUS(kInvalid, megcoreTimeWork(comp, failThird, &calls, 0, times, 4));
  EXPECT_MENTIONS(megcoreGetLastError(), "megcoreMemset");
  EXPECT_EQ(reports, 1);
  EXPECT_STATUS(kInvalid, megcoreTimeWork(comp, nullptr, &calls, 0, times, 4));
  EXPECT_STATUS(kInvalid, megcoreTimeWork(comp, failThird, &calls, 2, times, 4));
  EXPECT_STATUS(kInvalid, megcoreTimeWork(comp, failThird, &calls, 0, nullptr, 4));
  EXPECT_STATUS(kInvalid, megcoreTimeWork(comp, failThird, &calls, 0, times, 0));
  EXPECT_STATUS(kInvalid, megcoreTimeWork(comp, failThird, &calls, 0, times, SIZE_MAX));
  EXPECT_EQ(calls, 3);
  EXPECT_EQ(times[0], -1);
  EXPECT_OK(megcoreSynchronize(comp));
}

}  // namespace
}  // namespace conformance
