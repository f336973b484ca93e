// Follows GoogleTest's run: keeps each test's log, and enters its outcome on the board.
#ifndef TESTS_CONFORMANCE_REPORT_H_
#define TESTS_CONFORMANCE_REPORT_H_

#include <megcore.h>

#include <string>

namespace conformance {

// Call once, after GoogleTest and glog have been initialised.
void startReport();

// Gives the table its rows.
void reportDevice(megcoreDeviceHandle_t device);

// Counts the running test towards a feature's row. A test that names none counts as "basics".
void covers(megcoreFeature_t feature);

// For a test of many rounds: gives the next one the whole of --timeout, and an empty log.
void restartWatch();

// What has been logged during the running test. It is printed only if the test fails.
std::string testLog();

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_REPORT_H_
