#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include <span>
#include <weir/result.hpp>

#include "base/descriptor.hpp"

namespace weir::native {

/// Owns a shared mapping of a file.
class Mapping {
 public:
  /// A `size` of 0 means all of the file. Another may leave the file room to double.
  static Result<Mapping> of(const Descriptor& file, int protection, size_t size = 0) {
    if (struct stat status{}; ::fstat(file.get(), &status) == 0) {
      const auto whole = static_cast<size_t>(status.st_size);
      if (size / 2 > whole) return fail("the stack's memory has been cut short; unmount it and mount it again");
      if (size == 0) size = whole;
    }
    void* address = ::mmap(nullptr, size, protection, MAP_SHARED, file.get(), 0);
    if (address == MAP_FAILED) return system_failure("cannot map the runtime's shared memory");
    return Mapping{{static_cast<std::byte*>(address), size}};
  }

  Mapping(Mapping&& other) noexcept : bytes_{other.release()} {}
  ~Mapping() {
    if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  std::span<std::byte> release() { return std::exchange(bytes_, {}); }

 private:
  explicit Mapping(std::span<std::byte> bytes) : bytes_{bytes} {}

  std::span<std::byte> bytes_;
};

}  // namespace weir::native
