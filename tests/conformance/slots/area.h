// Memory for the slots to work on, and checking what they have done to it.
#ifndef TESTS_CONFORMANCE_SLOTS_AREA_H_
#define TESTS_CONFORMANCE_SLOTS_AREA_H_

#include <vector>

#include "tests/conformance/slots/rig.h"

namespace conformance::slots {

enum class Where { kDevice, kPinned, kPageable };

// On the host, the pages before and after it can be neither read nor written.
class Area {
 public:
  // For memory that the caller has made. Offset 0 is at `start`.
  Area(Rig& rig, Where kind, megcoreNativeMemory_t start, size_t bytes)
      : where(kind), size(bytes), rig_(rig), start_(start) {}

  // Aligned for every slot, and released with the rig. Null if the memory cannot be had.
  static std::shared_ptr<Area> make(Rig& rig, Where where, size_t size);

  const Where where;
  const size_t size;
  int role = -1;

  megcoreNativeMemory_t at(size_t offset) const {
    return {start_.allocation, start_.offset + offset};
  }
  uint8_t* address() const { return static_cast<uint8_t*>(start_.allocation) + start_.offset; }

  // These use `copy` in its plainest way: small pieces, in whole units.
  size_t unit() const;
  void write(size_t offset, const uint8_t* bytes, size_t count) const;
  void read(size_t offset, uint8_t* bytes, size_t count) const;

 private:
  void move(megcoreMemcpyKind_t kind, size_t offset, uint8_t* bytes, size_t count) const;

  Rig& rig_;
  megcoreNativeMemory_t start_;
};

// The rig's area for a role, such as a copy's source, with at least `size` bytes; or null.
Area* areaFor(Rig& rig, Where where, int role, size_t size);

// Bytes that differ from call to call.
void scribble(Rig& rig, uint8_t* bytes, size_t count);

struct Range {
  size_t offset;
  size_t size;
};

// What some ranges of an area, and the guard bytes around them, should hold. It starts by filling
// them with noise. The caller then does to it what the slot should do to the area.
class Sheet {
 public:
  Sheet(Rig& rig, const Area& area, std::vector<Range> ranges);

  bool isOnHost() const { return area_.where != Where::kDevice; }
  uint8_t* at(size_t offset);
  // Calls `change` on each part of the range that the sheet has.
  void forEachPart(Range range, const std::function<void(Range part, uint8_t* bytes)>& change);

  // Writes the sheet to the area again.
  void store() const;
  // Writes other noise there.
  void storeDecoy() const { Sheet(*this).fill(); }

  // Blames the slot on trial for a difference, unless `copy` cannot be trusted to show one.
  void verify(const char* name, const char* rule);
  // For a slot that may not change the area at all.
  void verifyUnchanged(const char* name) { verify(name, "leaves it alone"); }

 private:
  struct Window {
    size_t offset;
    std::vector<uint8_t> bytes;
  };

  struct Difference {
    size_t offset;
    size_t count;  // 0 for none
    uint8_t expected;
    uint8_t got;
  };

  void fill();
  Difference compare() const;
  void checkCopy();

  Rig& rig_;
  const Area& area_;
  std::vector<Range> ranges_;
  std::vector<Window> windows_;  // in order, and apart
};

}  // namespace conformance::slots

#endif  // TESTS_CONFORMANCE_SLOTS_AREA_H_
