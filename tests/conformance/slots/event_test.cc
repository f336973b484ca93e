// Events, and waits for them.
#include <algorithm>
#include <set>
#include <thread>

#include "tests/conformance/settings.h"
#include "tests/conformance/slots/leaks.h"
#include "tests/conformance/slots/queued.h"

namespace conformance::slots {
namespace {

using SlotEvent = SlotFixture;
using std::chrono::milliseconds;

bool isComplete(Rig& rig, void* event) {
  const Result result = CALL(rig, queryEvent, event);
  if (result.status != megcoreNotReady) result.mustSucceed();
  if (result.isExplained)
    blame("queryEvent", "returns megcoreNotReady without services->fail", "no text",
          result.message);
  return result.ok();
}

void poll(Rig& rig, void* event) {
  if (!eventually([&] { return isComplete(rig, event); })) {
    blame("queryEvent", "succeeds once the work before the event is done", "megcoreSuccess",
          "megcoreNotReady, on and on");
  }
}

// Only if all three are early is the record at fault.
TEST_F(SlotEvent, CompletesAfterTheWorkBeforeItEachTimeThatItIsRecorded) {
  NEEDS_MARKERS;
  const Marker marker(rig);
  void* queues[] = {rig.queue(), rig.newQueue()};
  void* event = rig.newEvent();
  const char* const observers[] = {"queryEvent", "synchronizeEvent", "enqueueWait"};
  std::set<int> early;
  for (int round = 0; round < 4 * kRounds && early.size() < 3; ++round) {
    // A wait that is dropped shows less often.
    const int observer = std::min<int>(rig.random(0, 3), 2);
    const size_t own = rig.random(0, 1);
    marker.clear();
    trying(observers[observer], text("an event behind slow work, recorded for time %d", round + 1));
    delay(rig, queues[own]);
    marker.set(queues[own]);
    MUST(rig, recordEvent, queues[own], event);
    if (observer == 0) poll(rig, event);
    if (observer == 1) MUST(rig, synchronizeEvent, event);
    if (observer == 2) MUST(rig, enqueueWait, queues[1 - own], event), rig.finish(queues[1 - own]);
    const bool isEarly = marker.value() != 1;
    rig.finish(queues[own]);
    if (isEarly && marker.value() == 1) early.insert(observer);
  }
  const auto report = [](const char* slot, const char* rule) {
    trying(slot, "an event behind slow work, recorded again and again on two queues");
    attempt([&] { blame(slot, rule, "the work's write", "the old bytes, and the write later"); });
  };
  if (early.size() == 3)
    return report("recordEvent", "puts the event behind the queue's work so far");
  for (const int observer : early)
    report(observers[observer], observer == 2
                                    ? "holds the queue until the work before the event is done"
                                    : "succeeds only once the work before the event is done");
}

TEST_F(SlotEvent, DoesNotCoverLaterWorkAndIsWaitedForWithoutBlocking) {
  NEEDS_BARRIERS;
  void* other = rig.newQueue();
  void* before = rig.newEvent();
  void* after = rig.newEvent();
  for (int round = 0; round < 64; ++round) {
    trying("recordEvent", "before and behind a callback that waits");
    MUST(rig, recordEvent, rig.queue(), before);
    Barrier barrier(rig, rig.queue());
    MUST(rig, recordEvent, rig.queue(), after);
    const auto expectNoWait = [&](const char* slot, const char* rule) {
      if (barrier.isPassed()) blame(slot, rule, "a return at once", "one after the callback");
    };
    MUST(rig, synchronizeEvent, before);
    expectNoWait("synchronizeEvent", "does not wait for work behind the event");
    if (!isComplete(rig, before) && !isBlamed("synchronizeEvent"))
      blame("queryEvent", "agrees with synchronizeEvent", "megcoreSuccess", "megcoreNotReady");
    MUST(rig, synchronizeQueue, other);
    expectNoWait("synchronizeQueue", "does not wait for another queue");
    MUST(rig, enqueueWait, other, after);
    expectNoWait("enqueueWait", "does not make the caller wait");
    barrier.open();
    rig.finish(other);
    rig.finish(rig.queue());
  }
}

TEST_F(SlotEvent, HoldsEachQueueThatWaitsForIt) {
  NEEDS_BARRIERS;
  NEEDS_MARKERS;
  if (isBlamed("recordEvent")) GTEST_SKIP() << "it needs an event that is pending";
  const Marker marker(rig);
  void* waiters[] = {rig.newQueue(), rig.newQueue()};
  void* events[] = {rig.newEvent(), rig.newEvent(rig.table.elapsed != nullptr)};
  void* behind = rig.newEvent();
  for (int round = 0; round < 32 && !isBlamed(marker.slot()); ++round) {
    marker.clear();
    trying("enqueueWait", "two queues that wait for one record");
    Barrier barrier(rig, rig.queue());
    MUST(rig, recordEvent, rig.queue(), events[round % 2]);
    for (void* waiter : waiters) MUST(rig, enqueueWait, waiter, events[round % 2]);
    void* watched = waiters[round / 2 % 2];
    marker.set(watched);
    MUST(rig, recordEvent, watched, behind);
    // Some runtimes move only while they are asked.
    for (int polls = 0; polls < 12; ++polls) CALL(rig, queryEvent, behind);
    std::this_thread::sleep_for(milliseconds(1));
    if (marker.value() != 0 && !barrier.isPassed())
      blame("enqueueWait", "holds each queue that waits for the event", "no write yet", "a write");
    barrier.open();
    for (void* queue : {rig.queue(), waiters[0], waiters[1]}) rig.finish(queue);
  }
}

TEST_F(SlotEvent, AWaitKeepsToItsRecordAndOutlivesItsEvent) {
  NEEDS_BARRIERS;
  void* waiter = rig.newQueue();
  for (int round = 0; round < 8; ++round) {
    const bool isDestroyed = round % 2 != 0;
    void* event = nullptr;
    trying(isDestroyed ? "destroyEvent" : "enqueueWait",
           text("a queued wait for a completed event, which is then %s",
                isDestroyed ? "destroyed" : "recorded again"));
    MUST(rig, createEvent, 0, &event);
    MUST(rig, recordEvent, rig.queue(), event);
    MUST(rig, synchronizeEvent, event);
    Barrier first(rig, waiter);
    // One thread may run all callbacks, and the second must not take it.
    eventually([&] { return first.isReached(); });
    MUST(rig, enqueueWait, waiter, event);
    Barrier second(rig, rig.queue());
    if (isDestroyed) {
      CALL(rig, destroyEvent, event);
    } else {
      MUST(rig, recordEvent, rig.queue(), event);
    }
    first.open();
    rig.finish(waiter);
    const bool hasMoved = second.isPassed();
    second.open();
    rig.finish(rig.queue());
    if (!isDestroyed) CALL(rig, destroyEvent, event);
    if (hasMoved)
      blame("enqueueWait", "binds to the event's latest record, and a later one does not move it",
            "the queue to go on", "a wait for the later record");
  }
}

TEST_F(SlotEvent, ThousandsOfEventsAreEachTheirOwn) {
  NEEDS_SLOT(createEvent);
  std::set<void*> known;
  std::vector<void*> events;
  while (events.size() <
         std::min<size_t>(rig.limits.eventBudget, settings().quick ? 4500 : 70000)) {
    void* event = nullptr;
    trying("createEvent", text("with %zu events live", events.size()));
    if (!CALL(rig, createEvent, rig.table.elapsed != nullptr && events.size() % 2 != 0, &event)
             .mayRunOut(megcoreErrorResourceLimit))
      break;
    if (!known.insert(event).second)
      blame("createEvent", "gives an event of its own", "a new one", "one that is live");
    rig.atEnd([=] { CALL(rig, destroyEvent, event); });
    events.push_back(event);
  }
  if (!canHold(rig) || isBlamed("queryEvent") || isBlamed("recordEvent")) return;
  // Few are held, since a runtime may bound the length of a queue.
  const size_t held = std::min<size_t>(events.size() / 2, 200);
  void* idle = rig.newQueue();
  Barrier barrier(rig, rig.queue(), 5 * patience());
  for (size_t index = 0; index < events.size(); ++index) {
    trying("recordEvent", text("event %zu of %zu", index, events.size()));
    CALL(rig, recordEvent, index < held ? rig.queue() : idle, events[index]).mustSucceed();
    if (index % 256 == 255) rig.finish(idle);
  }
  rig.finish(idle);
  for (size_t index = 0; index < events.size(); ++index) {
    trying("createEvent", text("event %zu of %zu, the first %zu of which are pending", index,
                               events.size(), held));
    if (isComplete(rig, events[index]) == (index >= held) || barrier.isPassed()) continue;
    blame("createEvent", "gives events that each keep their own record",
          index < held ? "megcoreNotReady" : "megcoreSuccess", "the other");
  }
}

TEST_F(SlotEvent, DestroyEventGivesItBack) {
  NEEDS_SLOT(createEvent);
  expectToComeBack(rig, "destroyEvent", 256, [&] {
    void* event = nullptr;
    if (!CALL(rig, createEvent, 0, &event).mayRunOut(megcoreErrorResourceLimit)) return false;
    if (rig.random(0, 1) != 0) MUST(rig, recordEvent, rig.queue(), event), rig.finish(rig.queue());
    return CALL(rig, destroyEvent, event).ok();
  });
}

TEST_F(SlotEvent, ElapsedGivesNanoseconds) {
  NEEDS_SLOT(elapsed);
  void* start = rig.newEvent(true);
  void* end = rig.newEvent(true);
  for (int round = 0; round < 100; ++round) tryElapsed(rig, start, end, 1);
  tryElapsed(rig, start, end, 30);
  // Past 32 bits.
  if (!settings().quick) tryElapsed(rig, start, end, 4400);
}

}  // namespace
}  // namespace conformance::slots
