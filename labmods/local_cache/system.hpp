// Paths, descriptors and memory for code that runs inside other people's programs. Freestanding.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <weir/path.hpp>

#include "layout.hpp"

namespace weir::labmods::caching {

/// Has room for any path that is cached, or the cache's own, and a few words. What does not fit is cut off.
class Text {
 public:
  Text() { letters_[0] = '\0'; }
  Text(std::initializer_list<std::string_view> parts) : Text{} {
    for (const std::string_view part : parts) *this << part;
  }

  Text& operator<<(std::string_view text) {
    const size_t length = std::min(text.size(), letters_.size() - 1 - size_);
    std::copy_n(text.data(), length, letters_.data() + size_);
    resize(size_ + length);
    return *this;
  }
  Text& operator<<(uint32_t number) {
    if (number >= 10) *this << number / 10;
    return *this << std::string_view{&"0123456789"[number % 10], 1};
  }
  void resize(size_t size) {
    size_ = size;
    letters_[size] = '\0';
  }

  [[nodiscard]] char* data() { return letters_.data(); }
  [[nodiscard]] const char* c_str() const { return letters_.data(); }
  [[nodiscard]] std::string_view view() const { return {letters_.data(), size_}; }

 private:
  size_t size_ = 0;
  std::array<char, longest_path + 200> letters_;
};

/// A key as the name of a file in one of the cache's folders.
class KeyPath {
 public:
  KeyPath(std::string_view folder, Key key) {
    char* at = std::ranges::copy(folder, letters_.data()).out;
    *at++ = '/';
    for (const uint64_t half : {key.high, key.low}) {
      for (int shift = 60; shift >= 0; shift -= 4) *at++ = "0123456789abcdef"[half >> shift & 15U];
    }
  }
  [[nodiscard]] const char* c_str() const { return letters_.data(); }

 private:
  std::array<char, 48> letters_{};
};

/// Empty for a name in the root.
constexpr std::string_view parent_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  return {path.data(), slash == std::string_view::npos ? 0 : slash};
}

class OpenFile {
 public:
  OpenFile(Kernel& kernel, int directory, const char* path, int flags, mode_t mode = 0)
      : kernel_{&kernel},
        result_{static_cast<int>(kernel.call(SYS_openat, directory, path, flags | O_CLOEXEC, mode))} {}
  OpenFile(OpenFile&& other) noexcept : kernel_{other.kernel_}, result_{std::exchange(other.result_, -EBADF)} {}
  ~OpenFile() {
    if (result_ >= 0) kernel_->call(SYS_close, result_);
  }

  explicit operator bool() const { return result_ >= 0; }
  [[nodiscard]] int get() const { return result_; }
  [[nodiscard]] int error() const { return result_ < 0 ? -result_ : 0; }
  bool status(struct stat& status) const {
    return result_ >= 0 && kernel_->call(SYS_newfstatat, result_, "", &status, AT_EMPTY_PATH) == 0;
  }

  /// Each moves all of `bytes`, and returns 0 or an errno.
  [[nodiscard]] int read(std::span<char> bytes, uint64_t offset) const { return move(SYS_pread64, bytes, offset); }
  [[nodiscard]] int write(std::span<const char> bytes, uint64_t offset) const {
    return move(SYS_pwrite64, bytes, offset);
  }

 private:
  [[nodiscard]] int move(long number, std::span<const char> bytes, uint64_t offset) const {
    while (!bytes.empty()) {
      const long moved = kernel_->call(number, result_, bytes.data(), bytes.size(), offset);
      if (moved <= 0) return moved < 0 ? static_cast<int>(-moved) : ENODATA;
      bytes = bytes.subspan(static_cast<size_t>(moved));
      offset += static_cast<uint64_t>(moved);
    }
    return 0;
  }

  Kernel* kernel_;
  int result_;
};

/// Zeroed memory. It is empty if there is none to be had.
class Buffer {
 public:
  Buffer(Kernel& kernel, size_t size) : kernel_{kernel} {
    take(kernel.call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() {
    if (!bytes.empty()) kernel_.call(SYS_munmap, bytes.data(), bytes.size());
  }

  bool grow(size_t size) {
    return take(kernel_.call(SYS_mremap, bytes.data(), bytes.size(), size, MREMAP_MAYMOVE), size);
  }

  std::span<char> bytes;

 private:
  bool take(long address, size_t size) {
    if (address > 0) bytes = {reinterpret_cast<char*>(address), size};
    return address > 0;
  }

  Kernel& kernel_;
};

inline void pause_for(Kernel& kernel, Duration time) {
  const timespec length{time / 1s, (time % 1s).count()};
  kernel.call(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &length, nullptr);
}

}  // namespace weir::labmods::caching
