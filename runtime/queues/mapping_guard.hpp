// Guards mapped memory whose file a client can truncate.
#pragma once

#include <cstddef>
#include <span>

namespace weir {

/// While the guard exists, a SIGBUS within the memory replaces all of that memory with zeroes, and the thread goes on.
class MappingGuard {
 public:
  static constexpr size_t most_guards = 65536;

  explicit MappingGuard(std::span<std::byte> memory);
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;
  ~MappingGuard();

  [[nodiscard]] bool has_faulted() const;

 private:
  size_t index_ = 0;
};

}  // namespace weir
