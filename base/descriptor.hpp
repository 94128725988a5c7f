#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <utility>

namespace weir {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_{number} {}
  Descriptor(Descriptor&& other) noexcept : number_{other.release()} {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

/// A path that leads to the descriptor's file, whatever has become of its name.
inline std::string link_in_proc(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

/// Keeps this process's own files off the numbers of the standard streams that are closed. Such a stream still fails
/// with EBADF, and is closed in a program that this one starts.
inline void reserve_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // A new descriptor takes the lowest free number.
    if (::fcntl(stream, F_GETFD) < 0) ::open("/", O_PATH | O_CLOEXEC);
  }
}

}  // namespace weir
