// Holding a queue back, and seeing how far it has come.
#ifndef TESTS_CONFORMANCE_SLOTS_QUEUED_H_
#define TESTS_CONFORMANCE_SLOTS_QUEUED_H_

#include "tests/conformance/slots/trials.h"

namespace conformance::slots {

// A callback that keeps its queue waiting until it is opened, or its time is up.
class Barrier {
 public:
  Barrier(Rig& rig, void* queue, std::chrono::microseconds most = patience());
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;
  ~Barrier() { open(); }

  void open();
  // Leaves it to its time.
  void detach() { state_ = nullptr; }
  bool isReached() const;
  bool isPassed() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Whether a Barrier can be trusted.
bool canHold(const Rig& rig);
#define NEEDS_BARRIERS \
  if (!canHold(rig)) GTEST_SKIP() << "it needs callbacks that hold their queue"

// Makes the queue's later work wait for about a third of a millisecond.
void delay(Rig& rig, void* queue);

// Asks queueMayBeIdle.
bool mayBeIdle(Rig& rig, void* queue);

// Records two timed events `pause` milliseconds apart, and checks the time between them.
void tryElapsed(Rig& rig, void* start, void* end, int pause);

// A few bytes that queued work sets, and that the host can look at meanwhile.
class Marker {
 public:
  struct Writer {
    const char* slot;
    Where target;
    std::function<Result(const Marker& marker, void* queue, uint8_t value)> submit;
  };

  // Each way in which the device can queue a write, the plainest first.
  static std::vector<Writer> writers(Rig& rig);

  Marker(Rig& rig, Writer writer);
  // With the plainest writer.
  explicit Marker(Rig& rig) : Marker(rig, writers(rig).at(0)) {}

  const char* slot() const { return writer_.slot; }
  void clear() const;
  // `value` is 1 or 2. False if the slot declines.
  bool set(void* queue, uint8_t value = 1) const { return setWith(writer_, queue, value); }
  bool setWith(const Writer& writer, void* queue, uint8_t value) const;
  uint8_t value() const;

 private:
  megcoreBackendCopy_t copyOf(uint8_t value, megcoreMemcpyKind_t kind) const;

  Writer writer_;
  size_t size_;
  size_t pitch_;
  std::shared_ptr<Area> target_;
  std::shared_ptr<Area> sources_[2];  // on the device and pinned, with each value in turn
};

// A look at pinned memory that queued work is about to write. It is volatile and not atomic,
// because clang's ThreadSanitizer watches atomics even here.
template <typename Word>
__attribute__((no_sanitize("thread"))) Word peek(const Word* word) {
  return *static_cast<const volatile Word*>(word);
}

#define NEEDS_MARKERS \
  if (Marker::writers(rig).empty()) GTEST_SKIP() << "the device queues no write"

}  // namespace conformance::slots

#endif  // TESTS_CONFORMANCE_SLOTS_QUEUED_H_
