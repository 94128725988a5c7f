// Checks that the files in the directory TARGET are linearizable: see register.hpp. With WITH_KERNEL in the
// environment, some process uses the FUSE mount. The kernel shows a change that has not returned in part or not at all.
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "register.hpp"

namespace {

using registers::fail;
using registers::largest_size;

/// How each register is written.
enum Way : uint8_t { within_a_block, across_blocks, by_rename, as_its_size };

struct Client {
  [[nodiscard]] std::string path_of(size_t way) const { return directory + "/register" + std::to_string(way); }

  static size_t size_of(size_t way, uint64_t version) {
    return way == within_a_block ? 4096 : (way == across_blocks || version % 2 == 0 ? largest_size : 104);
  }
  static off_t offset_of(size_t way) { return way == within_a_block ? 1000 : 0; }

  /// A descriptor serves a few calls, so that old and new ones are both tried.
  int descriptor_of(size_t way, int flags) {
    int& descriptor = descriptors.at(way);
    if (descriptor >= 0 && way != by_rename && ++calls % 7 != 0) return descriptor;
    if (descriptor >= 0) ::close(descriptor);
    descriptor = ::open((path_of(way) + (way == by_rename && flags != O_RDONLY ? ".new" : "")).c_str(), flags, 0600);
    if (descriptor < 0) fail(path_of(way) + ": " + std::strerror(errno));
    return descriptor;
  }

  void write(size_t way, uint64_t version) {
    const int descriptor = descriptor_of(way, O_WRONLY | O_CREAT | (way == by_rename ? O_TRUNC : 0));
    const std::string value = registers::value_of(version, size_of(way, version));
    bool is_done = way == as_its_size
                       ? ::ftruncate(descriptor, static_cast<off_t>(version)) == 0
                       : ::pwrite(descriptor, value.data(), value.size(), offset_of(way)) == std::ssize(value);
    if (way == by_rename) is_done = is_done && ::rename((path_of(way) + ".new").c_str(), path_of(way).c_str()) == 0;
    if (!is_done) fail(path_of(way) + ": " + std::strerror(errno));
  }

  void check_read(size_t way, registers::Versions& versions) {
    const std::string path = path_of(way);
    const uint64_t oldest = versions.in_effect;
    if (oldest == 0) return;
    if (way == as_its_size) {
      struct stat status {};
      if (::stat(path.c_str(), &status) != 0) fail(path + ": " + std::strerror(errno));
      versions.check(path, status.st_size, oldest);
      if (!is_with_kernel) versions.raise_to(status.st_size);
      return;
    }
    const ssize_t size = ::pread(descriptor_of(way, O_RDONLY), room.data(), largest_size, offset_of(way));
    if (size < 0) fail(path + ": " + std::strerror(errno));
    if (static_cast<size_t>(size) != size_of(way, room[0])) fail(path + " has " + std::to_string(size) + " bytes");
    const auto [least, most] = std::ranges::minmax(std::span{room}.first(size / sizeof(uint64_t)));
    for (const uint64_t version : {least, most}) versions.check(path, version, oldest);
    if (is_with_kernel) return;
    if (least != most)
      fail(path + " is torn between versions " + std::to_string(least) + " and " + std::to_string(most));
    versions.raise_to(most);
  }

  std::string directory;
  bool is_with_kernel;
  uint64_t calls = 0;
  std::array<int, registers::count> descriptors{-1, -1, -1, -1};
  std::vector<uint64_t> room = std::vector<uint64_t>(largest_size / sizeof(uint64_t));
};

}  // namespace

int main(int count_of_words, char** words) try {
  return count_of_words == 6 ? registers::run(words, Client{words[1], std::getenv("WITH_KERNEL") != nullptr}) : 2;
} catch (const std::exception& error) {
  fail(error.what());
}
