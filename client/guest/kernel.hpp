// The few things that a guest asks of the kernel, past all wrappers.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <utility>

#include "client/guest/fixed_text.hpp"
#include "runtime/base/system_call.hpp"

namespace weir::guest {

/// A descriptor for the length of one call: a guest keeps none, since the program may close or reuse any number.
class BriefDescriptor {
 public:
  /// A descriptor, or a negated errno.
  explicit BriefDescriptor(long result) : result_{static_cast<int>(result)} {}
  BriefDescriptor(BriefDescriptor&& other) noexcept : result_{other.release()} {}
  BriefDescriptor& operator=(BriefDescriptor&& other) noexcept {
    std::swap(result_, other.result_);
    return *this;
  }
  ~BriefDescriptor() {
    if (result_ >= 0) system_call(SYS_close, result_);
  }

  [[nodiscard]] int get() const { return result_; }
  [[nodiscard]] int error() const { return result_ < 0 ? -result_ : 0; }
  int release() { return std::exchange(result_, -1); }
  explicit operator bool() const { return result_ >= 0; }

 private:
  int result_;
};

inline BriefDescriptor open_briefly(const char* path, int flags, int directory = AT_FDCWD) {
  return BriefDescriptor{system_call(SYS_openat, directory, path, flags | O_CLOEXEC)};
}

/// The call that glibc's own fstat makes, so that a seccomp filter is likely to allow it.
inline bool status_of(int descriptor, struct stat& status) {
  return system_call(SYS_newfstatat, descriptor, "", &status, AT_EMPTY_PATH) == 0;
}

/// Null on failure.
inline std::byte* map_memory(size_t size, int protection, int flags, int descriptor = -1, void* at = nullptr) {
  const long address = system_call(SYS_mmap, at, size, protection, flags, descriptor, 0);
  return address < 0 ? nullptr : reinterpret_cast<std::byte*>(address);
}

inline std::byte* allocate_pages(size_t size) {
  return map_memory(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
}

inline void unmap_memory(const void* address, size_t size) { system_call(SYS_munmap, address, size); }

template <size_t capacity>
bool read_link(const char* path, FixedText<capacity>& target) {
  const long length = system_call(SYS_readlink, path, target.data(), target.max_size);
  target.resize(length > 0 ? static_cast<size_t>(length) : 0);
  return length > 0;
}

using Message = FixedText<768>;

/// Writes "weir: `message`" to standard error.
inline void say(std::string_view message) {
  Message line;
  line << "weir: " << message << '\n';
  system_call(SYS_write, 2, line.c_str(), line.size());
}

}  // namespace weir::guest
