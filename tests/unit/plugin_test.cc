// Loading and registering backends, and the specs and settings that name them.
#include <dlfcn.h>
#include <megcore_plugin.h>
#include <pthread.h>

#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <set>

#include "tests/unit/core_fixture.h"

extern "C" {
#include "devices/sim/backend.h"
#include "megcore/device/contract.h"
}

namespace {

constexpr char kMinimal[] = "devices/minimal/libmegcore_minimal.so";
constexpr char kNoEntry[] = "tests/unit/libno_entry.so";
constexpr char kMissingDependency[] = "tests/unit/libmissing_dependency.so";

// Tables of the future are longer.
struct Table {
  megcoreBackend_t known;
  void* later[8];
};

// Each N is a backend of its own: the core tells them apart by their entry.
template <int N>
struct Variant {
  static inline Table table;
  static inline const megcoreBackendServices_t* lent;

  static const megcoreBackend_t* entry(const megcoreBackendServices_t* services) {
    lent = services;
    minimalEntry()(services);
    return &table.known;
  }

  static megcoreBackendEntry_t minimalEntry() {
    void* library = dlopen(kMinimal, RTLD_NOW);
    return reinterpret_cast<megcoreBackendEntry_t>(dlsym(library, "megcorePluginEntry"));
  }

  static megcoreBackend_t& named(const char* name) {
    table = {*minimalEntry()(nullptr), {}};
    table.known.name = name;
    return table.known;
  }

  static megcoreStatus_t add() { return megcoreRegisterBackend(entry); }
};

bool roundTrips(const char* spec) {
  megcoreDeviceHandle_t device = nullptr;
  megcoreComputingHandle_t computing = nullptr;
  void* memory = nullptr;
  int fetched = 0;
  megcoreOpenDevice(&device, spec);
  megcoreCreateComputingHandle(&computing, device);
  megcoreMalloc(device, &memory, sizeof fetched);
  megcoreMemset(computing, memory, 7, sizeof fetched);
  megcoreMemcpy(computing, &fetched, memory, sizeof fetched, megcoreMemcpyDeviceToHost);
  megcoreFree(device, memory);
  megcoreDestroyComputingHandle(computing);
  megcoreDestroyDeviceHandle(device);
  return fetched == 0x07070707;
}

testing::AssertionResult refused(megcoreStatus_t status, std::initializer_list<const char*> words) {
  auto result = failed(status, megcoreErrorInvalidPlugin, words);
  if (result && !roundTrips("cpu")) return testing::AssertionFailure() << "the CPU broke";
  return result;
}

megcoreStatus_t tryOpen(const std::string& spec) {
  megcoreDeviceHandle_t device = nullptr;
  const megcoreStatus_t status = megcoreOpenDevice(&device, spec.c_str());
  return status == megcoreSuccess ? megcoreDestroyDeviceHandle(device) : status;
}

TEST(Plugin, LoadsByACallAndAgain) {
  ASSERT_OK(megcoreLoadPlugin(kMinimal));
  ASSERT_OK(megcoreLoadPlugin(kMinimal));
  EXPECT_TRUE(roundTrips("minimal:1"));
  int listed = 0;
  for (size_t i = 0; megcoreGetBackendName(i) != nullptr; ++i) {
    listed += std::string(megcoreGetBackendName(i)) == "minimal" ? 1 : 0;
  }
  EXPECT_EQ(listed, 1);
}

TEST(Plugin, ALongerTableWorks) {
  Variant<0>::named("longer").structSize = sizeof(Table);
  std::memset(static_cast<void*>(Variant<0>::table.later), 0xff, sizeof(Table::later));
  ASSERT_OK(Variant<0>::add());
  EXPECT_TRUE(roundTrips("longer"));
}

TEST(Plugin, NothingPastAShorterTableIsRead) {
  megcoreBackend_t& table = Variant<1>::named("shorter");
  table.structSize = offsetof(megcoreBackend_t, describe);
  std::memset(reinterpret_cast<char*>(&table) + table.structSize, 0xff,
              sizeof table - table.structSize);
  ASSERT_OK(Variant<1>::add());
  EXPECT_TRUE(roundTrips("shorter"));
}

TEST(Plugin, ABadTableIsRefusedWithItsReason) {
  using Bad = Variant<2>;
  Bad::named("bad").abi = MEGCORE_BACKEND_ABI + 1;
  EXPECT_TRUE(refused(Bad::add(), {"major version 2", "version 1"}));
  Bad::named("bad").free = nullptr;
  EXPECT_TRUE(refused(Bad::add(), {"\"bad\"", "required slot `free`"}));
  Bad::named("bad").structSize = offsetof(megcoreBackend_t, copy);
  EXPECT_TRUE(refused(Bad::add(), {"structSize"}));
  Bad::named("bad").freeHost = [](void*, void*, size_t, void*) {};
  EXPECT_TRUE(refused(Bad::add(), {"half a group", "`freeHost`", "not `allocateHost`"}));
  Bad::named("bad").elapsed = [](void*, void*, void*, int64_t*) { return megcoreSuccess; };
  EXPECT_TRUE(refused(Bad::add(), {"`elapsed`", "needs the queues group"}));
  Bad::named("bad").createQueueWithPriority = [](void*, int, void**) { return megcoreSuccess; };
  EXPECT_TRUE(refused(Bad::add(), {"`createQueueWithPriority`", "needs the queues group"}));
  Bad::named("cpu");
  EXPECT_TRUE(refused(Bad::add(), {"duplicate name", "\"cpu\""}));
  for (const char* name : {"", "Upper", "a:b", "9lives", "a_name_that_is_longer_than_31_bytes"}) {
    Bad::named(name);
    EXPECT_TRUE(refused(Bad::add(), {"name", name}));
  }
  Bad::named(nullptr);
  EXPECT_TRUE(refused(Bad::add(), {"name"}));
  const auto nothing = [](const megcoreBackendServices_t*) -> const megcoreBackend_t* {
    return nullptr;
  };
  EXPECT_TRUE(refused(megcoreRegisterBackend(nothing), {"no table"}));

  Bad::named("mended");
  ASSERT_OK(Bad::add());
  EXPECT_TRUE(roundTrips("mended"));
}

TEST(Plugin, ABadFileIsRefusedWithItsReason) {
  EXPECT_TRUE(refused(megcoreLoadPlugin("no/such.so"), {"no/such.so", "No such file"}));
  // First, since the next file is the dependency.
  EXPECT_TRUE(refused(megcoreLoadPlugin(kMissingDependency), {kMissingDependency, "libno_entry"}));
  EXPECT_TRUE(refused(megcoreLoadPlugin(kNoEntry), {kNoEntry, "megcorePluginEntry"}));
  EXPECT_TRUE(failed(megcoreLoadPlugin(""), megcoreErrorInvalidArgument, {"path"}));
}

TEST(Plugin, ALimitThatMakesNoSenseIsRefusedAtOpen) {
  megcoreBackend_t& table = Variant<3>::named("odd");
  table.open = [](int, const uint64_t*, void**, megcoreBackendLimits_t* limits) {
    limits->alignment = 48;
    return megcoreSuccess;
  };
  ASSERT_OK(Variant<3>::add());
  EXPECT_TRUE(refused(tryOpen("odd"), {"`alignment`", "power of two"}));
}

TEST(Plugin, CanServeAPlatformThatIsNotBuiltIn) {
  megcoreDeviceHandle_t device = nullptr;
  EXPECT_TRUE(failed(megcoreCreateDeviceHandle(&device, megcorePlatformROCM),
                     megcoreErrorUnsupported, {"platform 6"}));
  Variant<4>::named("rocm").platform = megcorePlatformROCM;
  ASSERT_OK(Variant<4>::add());
  ASSERT_OK(megcoreCreateDeviceHandle(&device, megcorePlatformROCM));
  ASSERT_OK(megcoreDestroyDeviceHandle(device));
}

TEST(Plugin, IsLentThreadsThatTakeOnlyTheSignalsOfFaults) {
  Variant<5>::named("threaded");
  ASSERT_OK(Variant<5>::add());
  const auto readMask = [](void* mask) -> void* {
    pthread_sigmask(SIG_SETMASK, nullptr, static_cast<sigset_t*>(mask));
    return nullptr;
  };
  pthread_t thread;
  sigset_t blocked;
  ASSERT_EQ(Variant<5>::lent->startThread(&thread, "lent", readMask, &blocked), 0);
  ASSERT_EQ(pthread_join(thread, nullptr), 0);
  EXPECT_EQ(sigismember(&blocked, SIGINT), 1);
  EXPECT_EQ(sigismember(&blocked, SIGSEGV), 0);
}

#define AT(slot) offsetof(megcoreBackend_t, slot)

using Slots = std::set<size_t>;

// A copy of sim's table, whose devices lack the slot `lacked`.
struct Lacking {
  static inline size_t lacked;
  static inline megcoreBackend_t table;

  static const megcoreBackend_t* entry(const megcoreBackendServices_t* services) {
    table = *mc_sim_backend(services);
    table.name = "lacking";
    table.lacks = [](void* device, size_t slot) -> int {
      EXPECT_NE(device, nullptr);
      return slot == lacked;
    };
    return &table;
  }

  // The slots that the core takes from such a device.
  static Slots cleared(size_t slot, uint32_t missingGroups = 0) {
    EXPECT_EQ(megcoreRegisterBackend(entry), megcoreSuccess);
    lacked = slot;
    megcoreBackend_t left = table;
    megcoreBackendLimits_t limits = {sizeof limits, 0, missingGroups};
    limits.pageSize = 4096;
    EXPECT_EQ(mc_contract_apply_limits(&left, &limits, &left), megcoreSuccess);
    Slots changed;
    for (size_t at = AT(count); at < sizeof table; at += sizeof(void*)) {
      if (std::memcmp(reinterpret_cast<char*>(&left) + at, reinterpret_cast<char*>(&table) + at,
                      sizeof(void*)) != 0) {
        changed.insert(at);
      }
    }
    return changed;
  }
};

TEST(Groups, NamingASlotWithdrawsItsGroupAndThoseThatNeedIt) {
  EXPECT_EQ(Lacking::cleared(0), Slots{});
  EXPECT_EQ(Lacking::cleared(AT(fill)), Slots{AT(fill)});
  EXPECT_EQ(Lacking::cleared(AT(freeHost)),
            (Slots{AT(allocateHost), AT(freeHost), AT(registerHost), AT(unregisterHost)}));
  EXPECT_EQ(Lacking::cleared(AT(commit)).count(AT(importPhysical)), 1U);
  EXPECT_EQ(Lacking::cleared(AT(copy)), Slots{});
}

TEST(Groups, ABitWithdrawsWhatNamingASlotDoes) {
  const std::pair<uint32_t, size_t> groups[] = {{megcoreGroupPinned, AT(allocateHost)},
                                                {megcoreGroupFill, AT(fill)},
                                                {megcoreGroupQueues, AT(queryEvent)},
                                                {megcoreGroupQueuedFill, AT(enqueueFill)},
                                                {megcoreGroupHostFunctions, AT(enqueueCallback)},
                                                {megcoreGroupTiming, AT(elapsed)},
                                                {megcoreGroupPeers, AT(enablePeer)},
                                                {megcoreGroupPages, AT(decommit)},
                                                {megcoreGroupCopy2D, AT(copy2D)},
                                                {megcoreGroupBatch, AT(copyBatch)},
                                                {megcoreGroupStrided, AT(copyStrided)},
                                                {megcoreGroupValues, AT(writeValue)},
                                                {megcoreGroupReduce, AT(enqueueReduce)},
                                                {megcoreGroupCache, AT(controlCache)},
                                                {megcoreGroupOptions, AT(allocateWith)},
                                                {megcoreGroupRegistration, AT(registerHost)},
                                                {megcoreGroupMappings, AT(protect)},
                                                {megcoreGroupSharing, AT(exportPhysical)}};
  for (const auto& [bit, slot] : groups) {
    EXPECT_EQ(Lacking::cleared(0, bit).count(slot), 1U) << bit;
    EXPECT_EQ(Lacking::cleared(0, bit), Lacking::cleared(slot)) << bit;
  }
}

TEST(Groups, OneWithoutABitGoesByItsSlotOrWithWhatItNeeds) {
  const size_t slot = AT(createQueueWithPriority);
  EXPECT_EQ(Lacking::cleared(slot), Slots{slot});
  EXPECT_EQ(Lacking::cleared(0, megcoreGroupQueues).count(slot), 1U);
  EXPECT_EQ(Lacking::cleared(0, ~uint32_t{megcoreGroupQueues}).count(slot), 0U);
}

TEST(Groups, AreWithdrawnFromOneDeviceOnly) {
  ASSERT_OK(megcoreRegisterBackend(Lacking::entry));
  megcoreDeviceHandle_t without = nullptr;
  megcoreDeviceHandle_t with = nullptr;
  Lacking::lacked = AT(recordEvent);
  ASSERT_OK(megcoreOpenDevice(&without, "lacking:0"));
  Lacking::lacked = 0;
  ASSERT_OK(megcoreOpenDevice(&with, "lacking:1"));
  for (const megcoreFeature_t feature : {megcoreFeatureQueues, megcoreFeatureEventTiming}) {
    megcoreSupport_t support = megcoreSupportAbsent;
    ASSERT_OK(megcoreGetFeatureSupport(without, feature, &support));
    EXPECT_EQ(support, megcoreSupportEmulated);
    ASSERT_OK(megcoreGetFeatureSupport(with, feature, &support));
    EXPECT_EQ(support, megcoreSupportNative);
  }
  EXPECT_TRUE(roundTrips("lacking:0"));
  ASSERT_OK(megcoreDestroyDeviceHandle(without));
  ASSERT_OK(megcoreDestroyDeviceHandle(with));
}

// main() has listed a missing file and a folder.
TEST(Setting, ARefusedPluginIsReportedAndTheRestLoad) {
  EXPECT_TRUE(roundTrips("minimal"));
  ASSERT_NE(megcoreGetPluginError(0), nullptr);
  EXPECT_NE(std::strstr(megcoreGetPluginError(0), "MEGCORE_PLUGINS"), nullptr);
  EXPECT_EQ(megcoreGetPluginError(1), nullptr);
  EXPECT_TRUE(failed(tryOpen("absent"), megcoreErrorInvalidArgument,
                     {"\"absent\"", "cpu, sim", "MEGCORE_PLUGINS", "libabsent.so"}));
}

TEST(Setting, ABadLogLevelIsNamed) {
  setenv("MEGCORE_LOG", "loud", 1);
  EXPECT_TRUE(
      failed(tryOpen("cpu"), megcoreErrorInvalidArgument, {"MEGCORE_LOG", "loud", "debug"}));
  unsetenv("MEGCORE_LOG");
}

TEST(Setting, TheLogKeepsToItsLevelAndToOneLine) {
  std::string log;
  megcoreSetLogHandler([](megcoreLogLevel_t, const char* text,
                          void* user) { *static_cast<std::string*>(user) += text; },
                       &log);
  EXPECT_EQ(tryOpen("cpu"), megcoreSuccess);
  EXPECT_EQ(log, "");
  setenv("MEGCORE_LOG", " Info ", 1);
  EXPECT_EQ(tryOpen("cpu"), megcoreSuccess);
  EXPECT_EQ(log, "opened cpu:0closed cpu:0");
  EXPECT_NE(tryOpen("a\nb%s"), megcoreSuccess);
  EXPECT_NE(log.find("a\\x0ab%s"), std::string::npos) << log;
  log.clear();
  setenv("MEGCORE_LOG", "off", 1);
  EXPECT_NE(tryOpen("absent"), megcoreSuccess);
  EXPECT_EQ(log, "");
  unsetenv("MEGCORE_LOG");
  megcoreSetLogHandler(nullptr, nullptr);
}

TEST(Spec, IsReadAsPeopleTypeIt) {
  megcoreDeviceHandle_t device = nullptr;
  ASSERT_OK(megcoreOpenDevice(&device, " SIM : 2 , Memory = 1.5 GiB , opaque , seed=0x10, "));
  megcoreDeviceInfo_t info = {sizeof info};
  ASSERT_OK(megcoreGetDeviceInfo(device, &info));
  EXPECT_EQ(info.ordinal, 2);
  EXPECT_EQ(info.totalBytes, size_t{1536} << 20);
  EXPECT_EQ(tryOpen("sim:2,memory=1536M,opaque=yes,seed=16,seed=16"), megcoreSuccess);
  ASSERT_OK(megcoreDestroyDeviceHandle(device));
}

TEST(Spec, AMistakeSaysWhatIsValid) {
  const auto bad = [](const std::string& spec, std::initializer_list<const char*> words) {
    return failed(tryOpen(spec), megcoreErrorInvalidArgument, words);
  };
  EXPECT_TRUE(bad("", {"cpu, sim", "to add a plugin"}));
  EXPECT_TRUE(bad("cpu:", {"ordinal"}));
  EXPECT_TRUE(bad("cpu:-1", {"\"-1\"", "cpu:0"}));
  EXPECT_TRUE(bad("cpu:4294967296", {"ordinal"}));
  EXPECT_TRUE(bad("cpu,seed=1", {"\"seed\"", "takes none"}));
  EXPECT_TRUE(bad("sim,size=1", {"\"size\"", "memory, seed"}));
  EXPECT_TRUE(bad("sim,memory", {"memory", "needs a value"}));
  EXPECT_TRUE(bad("sim,memory=lots", {"memory=lots"}));
  EXPECT_TRUE(bad("sim,seed=1,seed=2", {"twice"}));
  EXPECT_TRUE(bad("sim" + std::string(4000, ','), {"2047"}));
  EXPECT_TRUE(failed(tryOpen("cpu:1"), megcoreErrorNoDevice, {"cpu:1", "0 to 0"}));
}

}  // namespace

int main(int argc, char** argv) {
  setenv("MEGCORE_PLUGINS", "no/libabsent.so: devices/minimal ::", 1);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
