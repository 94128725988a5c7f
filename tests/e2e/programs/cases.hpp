// What the test programs share: each is a table of cases, of which its first argument chooses one.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

/// Ends the program if the condition, which is always evaluated, is false.
#define REQUIRE(condition) ::e2e::require((condition), #condition)

namespace e2e {

using Cases = std::map<std::string_view, void (*)()>;

inline void require(bool holds, const char* condition) {
  if (holds) return;
  std::perror(condition);
  std::_Exit(1);
}

inline int run_case(const Cases& cases, int argc, char** argv) {
  const auto chosen = argc > 1 ? cases.find(argv[1]) : cases.end();
  if (chosen == cases.end()) {
    std::fprintf(stderr, "%s: no such case\n", argv[0]);
    return 2;
  }
  chosen->second();
  return 0;
}

}  // namespace e2e
