// Calls on paths in a process that has a guard, or a module that redirects or answers. No other process comes here.
#pragma once

#include "guest/door/location.hpp"
#include "process.hpp"
#include "target.hpp"

namespace weir::intercept {

inline bool needs(Needs what) { return is_governing() && includes(stacks.needs(), what); }

/// Takes implied requests through this process's stacks.
class OwnDoor : public guest::PathDoor {
 public:
  OwnDoor() { needs = stacks.needs(); }
  Decision ask(const guest::Side& implied) override;
  /// A descriptor that is reached through /proc leaves its copy first, since the call may write it.
  long read_link(const char* path, std::span<char> text) override;
  void find_redirected_name(std::string_view link, guest::PathText& name) override;
};

/// The descriptor that a link in /proc stands for, or AT_FDCWD. Nothing for any other link, or another process's.
std::optional<int> descriptor_behind(std::string_view link);

/// Where paths that are relative to `directory` start, as the program knows it. `room` holds the path.
guest::Origin origin_of(OwnDoor& door, int directory, guest::PathText& room);

/// As govern_call. For an open, it also records the new descriptor.
long call_exactly(Op op, const Target& target, const Target* other, FunctionRef<long()> call);

/// For a use of a path or descriptor that is no call of its own, such as a chdir. `call` is given the path to use, or
/// null if that is the program's own. If a module refuses, the result is -1, with errno.
long call_implied(Op op, const Target& target, FunctionRef<long(const guest::Location&)> call);

/// The same for a call that only needs its `path` replaced.
template <class Call>
long call_implied_on(Op op, const char*& path, uint32_t flags, Call call) {
  if (!needs(Needs::exact_paths)) return call();
  return call_implied(op, named(path).with(flags), [&](const guest::Location& location) -> long {
    if (location.actual() != nullptr) path = location.actual();
    return call();
  });
}

template <class Make>
[[gnu::noinline]] auto with_other_pattern(char* pattern, const char* actual, Make make) {
  guest::PathText copy;
  const auto made = make((copy << actual).data());
  const size_t size = std::min(guest::base_name(pattern).size(), guest::base_name(copy.view()).size());
  std::copy_n(copy.view().end() - size, size, pattern + std::strlen(pattern) - size);
  return made;
}

/// Calls mkstemp or the like, which fills in its pattern. If that was redirected to `actual`, the program's own
/// `pattern` still gets the new name.
template <class Make>
auto with_pattern(char* pattern, const char* actual, Make make) {
  return actual == pattern ? make(pattern) : with_other_pattern(pattern, actual, make);
}

}  // namespace weir::intercept
