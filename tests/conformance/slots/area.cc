#include "tests/conformance/slots/area.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace conformance::slots {
namespace {

constexpr size_t kGuardBytes = 64;
// Ranges that are closer than this share a window, which saves calls.
constexpr size_t kSmallGap = 4 * kKiB;
constexpr size_t kPlainCopyBytes = 32 * kKiB;
constexpr size_t kUsualSize = 512 * kKiB;
constexpr int kStagingRole = -2;

size_t pageSize() {
  return static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

bool isMade(const Result& result, size_t size) {
  if (!result.ok()) trying(result.slot, text("size %zu", size));
  return result.mayRunOut(megcoreErrorMemoryAllocation);
}

// `size` bytes from `base` on, with a page to spare on each side.
std::shared_ptr<Area> fence(Rig& rig, Where where, void* base, size_t size, size_t unit) {
  const size_t page = pageSize();
  auto* start = reinterpret_cast<uint8_t*>(roundUp(reinterpret_cast<uintptr_t>(base) + page, unit));
  // A runtime may not allow this for its pinned memory, which then goes without.
  for (uint8_t* guard : {start - page, start + size}) mprotect(guard, page, PROT_NONE);
  rig.atEnd([=] {
    for (uint8_t* guard : {start - page, start + size})
      mprotect(guard, page, PROT_READ | PROT_WRITE);
  });
  return std::make_shared<Area>(rig, where, megcoreNativeMemory_t{start, 0}, size);
}

std::shared_ptr<Area> makeOnHost(Rig& rig, Where where, size_t size) {
  const size_t unit = std::max(pageSize(), rig.limits.queuedAlignment);
  size = roundUp(size, unit);
  const size_t whole = size + unit + 2 * pageSize();
  void* base = nullptr;
  if (where == Where::kPinned) {
    void* token = nullptr;
    if (!isMade(CALL(rig, allocateHost, whole, &base, &token), whole)) return nullptr;
    rig.atEnd([=, &rig] { CALL(rig, freeHost, base, whole, token); });
  } else {
    base = mmap(nullptr, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                -1, 0);
    if (base == MAP_FAILED) return nullptr;
    rig.atEnd([=] { munmap(base, whole); });
  }
  return fence(rig, where, base, size, unit);
}

std::shared_ptr<Area> makeOnDevice(Rig& rig, size_t size) {
  const size_t unit =
      std::max({size_t{16}, rig.limits.queuedAlignment, rig.limits.copyGranularity});
  const bool isAligned = rig.has(megcoreLimitOpaque) || rig.limits.alignment >= unit;
  size = roundUp(size, std::max(unit, kGuardBytes));
  const size_t whole = size + (isAligned ? 0 : unit);
  void* allocation = nullptr;
  if (whole > rig.limits.maxAllocation || !isMade(CALL(rig, allocate, whole, &allocation), whole)) {
    return nullptr;
  }
  rig.atEnd([=, &rig] { CALL(rig, free, allocation, whole); });
  const size_t skipped = isAligned ? 0 : -reinterpret_cast<uintptr_t>(allocation) % unit;
  return std::make_shared<Area>(
      rig, Where::kDevice,
      megcoreNativeMemory_t{allocation, roundUp(skipped, rig.limits.copyGranularity)}, size);
}

}  // namespace

std::shared_ptr<Area> Area::make(Rig& rig, Where where, size_t size) {
  return where == Where::kDevice ? makeOnDevice(rig, size) : makeOnHost(rig, where, size);
}

Area* areaFor(Rig& rig, Where where, int role, size_t size) {
  for (const auto& area : rig.areas) {
    if (area->where == where && area->role == role && area->size >= size) return area.get();
  }
  std::shared_ptr<Area> made = Area::make(rig, where, std::max(size, kUsualSize));
  if (made == nullptr) made = Area::make(rig, where, size);
  if (made == nullptr) return nullptr;
  made->role = role;
  rig.areas.push_back(made);
  rig.atEnd([&rig] { rig.areas.pop_back(); });
  return made.get();
}

size_t Area::unit() const {
  return where == Where::kDevice ? std::max(kGuardBytes, rig_.limits.copyGranularity) : 1;
}

void Area::move(megcoreMemcpyKind_t kind, size_t offset, uint8_t* bytes, size_t count) const {
  const bool uploads = kind == megcoreMemcpyHostToDevice;
  const size_t most = std::min(kPlainCopyBytes, rig_.limits.maxCopy);
  const size_t step = most >= unit() ? most / unit() * unit() : most;
  const Area* staging = rig_.has(megcoreLimitPinnedOnly)
                            ? areaFor(rig_, Where::kPinned, kStagingRole, step)
                            : nullptr;
  for (size_t done = 0; done < count; done += step) {
    const size_t part = std::min(step, count - done);
    const megcoreNativeMemory_t host = {staging != nullptr ? staging->address() : bytes + done, 0};
    if (staging != nullptr && uploads) memcpy(host.allocation, bytes + done, part);
    const megcoreBackendCopy_t copy = {uploads ? at(offset + done) : host,
                                       uploads ? host : at(offset + done), part, kind};
    const auto turn = rig_.blockingTurn();
    MUST(rig_, copy, &copy, Rig::parallel());
    if (staging != nullptr && !uploads) memcpy(bytes + done, host.allocation, part);
  }
}

void Area::write(size_t offset, const uint8_t* bytes, size_t count) const {
  if (where != Where::kDevice) {
    memcpy(address() + offset, bytes, count);
  } else {
    move(megcoreMemcpyHostToDevice, offset, const_cast<uint8_t*>(bytes), count);
  }
}

void Area::read(size_t offset, uint8_t* bytes, size_t count) const {
  if (where != Where::kDevice) {
    memcpy(bytes, address() + offset, count);
  } else {
    move(megcoreMemcpyDeviceToHost, offset, bytes, count);
  }
}

void scribble(Rig& rig, uint8_t* bytes, size_t count) {
  // Of a prime length, so that no wrong offset meets the same bytes again.
  static const std::vector<uint8_t> noise = [] {
    std::vector<uint8_t> made(1000003);
    std::mt19937 generator;
    for (uint8_t& byte : made) byte = static_cast<uint8_t>(generator());
    return made;
  }();
  for (size_t from = rig.random(0, noise.size() - 1); count > 0; from = 0) {
    const size_t part = std::min(count, noise.size() - from);
    memcpy(bytes, noise.data() + from, part);
    bytes += part;
    count -= part;
  }
}

Sheet::Sheet(Rig& rig, const Area& area, std::vector<Range> ranges)
    : rig_(rig), area_(area), ranges_(std::move(ranges)) {
  // An offset that is cut to 32 bits lands here.
  std::vector<Range> watched = ranges_;
  for (const Range& range : ranges_) {
    if (range.offset >> 32 != 0)
      watched.push_back({range.offset & UINT32_MAX, std::min(range.size, kSmallGap)});
  }
  const auto byOffset = [](const Range& a, const Range& b) { return a.offset < b.offset; };
  if (!std::is_sorted(watched.begin(), watched.end(), byOffset))
    std::sort(watched.begin(), watched.end(), byOffset);
  const size_t unit = area.unit();
  std::vector<Range> merged;
  for (const Range& range : watched) {
    const size_t from = (range.offset - std::min(range.offset, kGuardBytes)) / unit * unit;
    const size_t to = std::min(roundUp(range.offset + range.size + kGuardBytes, unit), area.size);
    if (merged.empty() || from > merged.back().offset + merged.back().size + kSmallGap)
      merged.push_back({from, 0});
    merged.back().size = std::max(merged.back().size, to - merged.back().offset);
  }
  for (const Range& range : merged)
    windows_.push_back({range.offset, std::vector<uint8_t>(range.size)});
  fill();
}

void Sheet::fill() {
  for (Window& window : windows_) scribble(rig_, window.bytes.data(), window.bytes.size());
  store();
}

void Sheet::store() const {
  for (const Window& window : windows_)
    area_.write(window.offset, window.bytes.data(), window.bytes.size());
}

uint8_t* Sheet::at(size_t offset) {
  Window* window = windows_.data();
  if (windows_.size() > 1) {
    window = &std::upper_bound(
        windows_.begin(), windows_.end(), offset,
        [](size_t wanted, const Window& each) { return wanted < each.offset; })[-1];
  }
  return window->bytes.data() + (offset - window->offset);
}

void Sheet::forEachPart(Range range, const std::function<void(Range, uint8_t*)>& change) {
  ranges_.push_back(range);
  for (Window& window : windows_) {
    const size_t from = std::max(range.offset, window.offset);
    const size_t to = std::min(range.offset + range.size, window.offset + window.bytes.size());
    if (from < to) change({from, to - from}, &window.bytes[from - window.offset]);
  }
}

Sheet::Difference Sheet::compare() const {
  Difference found = {};
  for (const Window& window : windows_) {
    const size_t size = window.bytes.size();
    const std::unique_ptr<uint8_t[]> got(new uint8_t[size]);
    // Should a download leave any of it out, that must show.
    scribble(rig_, got.get(), size);
    area_.read(window.offset, got.get(), size);
    if (memcmp(got.get(), window.bytes.data(), size) == 0) continue;
    for (size_t index = 0; index < size; ++index) {
      if (got[index] != window.bytes[index] && found.count++ == 0) {
        found = {window.offset + index, 1, window.bytes[index], got[index]};
      }
    }
  }
  return found;
}

void Sheet::checkCopy() {
  for (int round = 0; area_.where == Where::kDevice && round < 64; ++round) {
    fill();
    const Difference found = compare();
    if (found.count == 0) continue;
    blame("copy", "a download gives the bytes of the latest upload",
          text("0x%02x at offset %zu", found.expected, found.offset),
          text("0x%02x; %zu bytes differ", found.got, found.count));
  }
}

void Sheet::verify(const char* name, const char* rule) {
  const Difference found = compare();
  if (found.count == 0) return;
  checkCopy();
  const bool isInside = std::any_of(ranges_.begin(), ranges_.end(), [&](const Range& range) {
    return found.offset - range.offset < range.size;
  });
  blame(triedSlot(), isInside ? text("%s: %s", name, rule) : text("writes nothing beside %s", name),
        text("0x%02x at offset %zu", found.expected, found.offset),
        text("0x%02x; %zu bytes differ", found.got, found.count));
}

}  // namespace conformance::slots
