// Runs the tests in a process of their own, so that a crash or a hang fails one test and no more.
#ifndef TESTS_CONFORMANCE_SUPERVISOR_H_
#define TESTS_CONFORMANCE_SUPERVISOR_H_

#include <functional>

namespace conformance {

// Calls `worker` in a forked process, and again after each test that ends one. Prints the table,
// and gives the exit status. Call it before megcore is used.
int supervise(const std::function<int()>& worker);

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_SUPERVISOR_H_
