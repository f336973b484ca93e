#include <gtest/gtest.h>
#include <unistd.h>

// Frameworks keep their contexts and streams for good, which the stand-ins would call leaks at
// exit.
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const int result = RUN_ALL_TESTS();
  (void)fflush(nullptr);
  _exit(result);
}
