// Where ACL does other than its manuals or its CUDA counterpart suggest.
#include <sys/mman.h>

#include <atomic>
#include <thread>
#include <vector>

#include "tests/unit/atlas_fixture.h"

namespace {

// Events and value waits.

ATLAS_TEST(AnEventCompletesAlthoughAValueWaitFollowsIt) {
  if (profile().version < 85) return;
  const Scene scene;
  const Scene writer;
  for (const int64_t timeout : {int64_t{-1}, int64_t{0}}) {
    megcoreEvent_t events[2] = {};
    OK(megcoreRecordEvent(scene.comp, &events[0], megcoreEventTiming));
    OK(megcoreMemset(scene.comp, scene.memory, 0, kSize));
    OK(megcoreRecordEvent(scene.comp, &events[1], megcoreEventTiming));
    OK(megcoreWaitValue(scene.comp, scene.memory, 1, megcoreWaitEqual));
    while (megcoreSynchronizeEvent(events[1], timeout) == megcoreNotReady)
      std::this_thread::yield();
    OK(megcoreSynchronizeEvent(events[1], 0));
    OK(megcoreWriteValue(writer.comp, scene.memory, 1));
    EXPECT_EQ(scene.read(scene.memory, 1), "\1");
    for (megcoreEvent_t event : events) OK(megcoreDestroyEvent(event));
  }
}

}  // namespace
