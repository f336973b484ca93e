// For tests of the Atlas backend on each profile of the stand-in runtime. ACL's state belongs to
// the process, so every test runs in a child of its own, which the stand-in fails for any violation
// or leak.
#ifndef MEGCORE_TESTS_UNIT_ATLAS_FIXTURE_H_
#define MEGCORE_TESTS_UNIT_ATLAS_FIXTURE_H_

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <megcore_atlas.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <string>

#include "tests/runtimes/acl/standin.h"

#define OK(call) ASSERT_EQ((call), megcoreSuccess) << megcoreGetLastError()
#define ACL(function) (reinterpret_cast<decltype(&(function))>(standIn(#function)))
#define ACL_OK(function, ...) ASSERT_EQ(ACL(function)(__VA_ARGS__), ACL_SUCCESS)
#define EXPECT_ERROR(call, status, text) \
  EXPECT_EQ((call), (status));           \
  EXPECT_PRED2(contains, megcoreGetLastError(), text)

constexpr size_t kSize = 4096;

inline bool contains(const char* text, const char* part) {
  return strstr(text, part) != nullptr;
}

inline void* standIn(const char* function) {
  static void* const library = dlopen(getenv("MEGCORE_ACL_LIBRARY"), RTLD_NOW);
  return dlsym(library, function);
}

inline aclStandInProfile& profile() {
  return *ACL(aclStandInGetProfile)();
}

inline size_t calls(const char* function) {
  return ACL(aclStandInCalls)(function);
}

inline aclrtContext currentContext() {
  aclrtContext context = nullptr;
  ACL(aclrtGetCurrentContext)(&context);
  return context;
}

inline void inChild(const std::function<void()>& body) {
  fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    body();
    exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0) << "the child failed";
}

// A device, a handle, and kSize bytes each of device and pinned memory.
struct Scene {
  megcoreDeviceHandle_t device = nullptr;
  megcoreComputingHandle_t comp = nullptr;
  char* memory = nullptr;
  char* pinned = nullptr;

  explicit Scene(const char* spec = "atlas", aclrtStream borrowed = nullptr) {
    open(spec, borrowed);
  }
  ~Scene() {
    EXPECT_EQ(megcoreDestroyComputingHandle(comp), megcoreSuccess);
    EXPECT_EQ(megcoreFree(device, memory), megcoreSuccess);
    EXPECT_EQ(megcoreFree(device, pinned), megcoreSuccess);
    EXPECT_EQ(megcoreDestroyDeviceHandle(device), megcoreSuccess);
  }

  void open(const char* spec, aclrtStream borrowed) {
    OK(megcoreOpenDevice(&device, spec));
    OK(megcoreCreateComputingHandleWithACLStream(&comp, device, 0, borrowed));
    OK(megcoreMalloc(device, reinterpret_cast<void**>(&memory), kSize));
    OK(megcoreMallocHost(device, reinterpret_cast<void**>(&pinned), kSize));
  }

  aclrtStream stream() const {
    aclrtStream found = nullptr;
    EXPECT_EQ(megcoreGetACLStream(comp, &found), megcoreSuccess);
    return found;
  }

  std::string read(const void* from, size_t size = kSize) const {
    std::string bytes(size, '?');
    EXPECT_EQ(megcoreMemcpy(comp, bytes.data(), from, size, megcoreMemcpyDeviceToHost),
              megcoreSuccess);
    return bytes;
  }

  void fillAndCheck(char value) const {
    OK(megcoreMemset(comp, memory, value, kSize));
    EXPECT_EQ(read(memory), std::string(kSize, value));
  }

  // The function must see the download before it, and be seen by the upload after it.
  void checkHostFunction() const {
    const auto increment = [](void* byte, megcoreStatus_t) {
      ++*static_cast<char*>(byte);
      return megcoreSuccess;
    };
    OK(megcoreMemset(comp, memory, 'a', kSize));
    OK(megcoreMemcpy(comp, pinned, memory, kSize, megcoreMemcpyDeviceToHost));
    OK(megcoreDispatch(comp, increment, pinned));
    OK(megcoreMemcpy(comp, memory, pinned, kSize, megcoreMemcpyHostToDevice));
    EXPECT_EQ(read(memory, 2), "ba");
  }
};

// Orders `to` after what `from` has queued.
inline void order(megcoreComputingHandle_t from, megcoreComputingHandle_t to) {
  megcoreEvent_t event = nullptr;
  OK(megcoreRecordEvent(from, &event, 0));
  OK(megcoreWaitEvent(to, event));
  OK(megcoreDestroyEvent(event));
}

class Atlas : public testing::TestWithParam<const char*> {
 protected:
  static void isolate(void (*body)()) {
    inChild([body] {
      const std::string library = std::string("tests/runtimes/acl/libacl_") + GetParam() + ".so";
      setenv("MEGCORE_ACL_LIBRARY", library.c_str(), 1);
      unsetenv("ASCEND_RT_VISIBLE_DEVICES");
      megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
      body();
    });
  }
};

#define ATLAS_TEST(name) \
  void name##Body();     \
  TEST_P(Atlas, name) {  \
    isolate(name##Body); \
  }                      \
  void name##Body()

#endif
