#include <gmock/gmock.h>

#include <cstdlib>

int main(int count, char** words) {
  // The same cases on every run. RC_PARAMS="seed=N max_success=M" tries others.
  ::setenv("RC_PARAMS", "seed=1 max_success=300", 0);
  testing::InitGoogleMock(&count, words);
  return RUN_ALL_TESTS();
}
