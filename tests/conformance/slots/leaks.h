// Seeing that what a slot releases really comes back.
#ifndef TESTS_CONFORMANCE_SLOTS_LEAKS_H_
#define TESTS_CONFORMANCE_SLOTS_LEAKS_H_

#include "tests/conformance/slots/rig.h"

namespace conformance::slots {

// Repeats `cycle`, which takes about `bytes` and gives them to `slot`; false if it got none. The
// slot is blamed if the supply runs out, or if a measure of the device's or the process's memory
// never comes to rest. A cache or a quarantine does. The usual stretch between two measures is long
// enough for a leak of one in sixteen to show.
void expectToComeBack(Rig& rig, const char* slot, size_t bytes, const std::function<bool()>& cycle,
                      int cyclesPerStretch = kRounds);

}  // namespace conformance::slots

#endif  // TESTS_CONFORMANCE_SLOTS_LEAKS_H_
