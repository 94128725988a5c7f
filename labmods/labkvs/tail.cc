#include "tail.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <new>
#include <weir/hash.hpp>

namespace weir::labkvs {
namespace {

constexpr const char* directory = "/dev/shm/";
constexpr std::string_view prefix = "weir-tail-";

/// Anybody may create files in /dev/shm, so trust only a file that this user alone can write.
int open_own(const std::string& path, int flags) {
  const int descriptor = ::open(path.c_str(), flags | O_RDWR | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK, 0600);
  struct stat status {};
  if (descriptor < 0) return -1;
  if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0 && ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
      status.st_uid == ::geteuid() && (status.st_mode & 077U) == 0 && status.st_nlink == 1) {
    return descriptor;
  }
  ::close(descriptor);
  return -1;
}

/// Visits this user's tail files that no store has open.
void for_each_left(const std::function<void(const std::string& path, int descriptor, const Tail::Header&)>& visit) {
  DIR* listing = ::opendir(directory);
  if (listing == nullptr) return;
  while (const dirent* entry = ::readdir(listing)) {
    const std::string path = directory + std::string{entry->d_name};
    const int descriptor = std::string_view{entry->d_name}.starts_with(prefix) ? open_own(path, 0) : -1;
    if (descriptor < 0) continue;
    Tail::Header header{};
    if (::pread(descriptor, &header, sizeof header, 0) == sizeof header && header.version == Tail::own_version) {
      visit(path, descriptor, header);
    }
    ::close(descriptor);
  }
  ::closedir(listing);
}

/// Removes the tails that killed processes have left, if their devices already have all the data.
void sweep() {
  for_each_left([](const std::string& path, int /*descriptor*/, const Tail::Header& header) {
    if (header.written == header.head) ::unlink(path.c_str());
  });
}

}  // namespace

Tail::Tail(const Superblock& superblock, uint64_t device_identity, bool is_read_only)
    : stretch_{superblock.stretch()},
      path_{directory + std::string{prefix} +
            std::to_string(mix(mix(superblock.store_id, device_identity), ::geteuid()))} {
  const size_t size = block_size + stretch_ * stretch_count;
  void* memory = MAP_FAILED;
  if (device_identity != 0 && !is_read_only) descriptor_ = open_own(path_, O_CREAT);
  if (descriptor_ >= 0 && ::posix_fallocate(descriptor_, 0, static_cast<off_t>(size)) == 0) {
    memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor_, 0);
  }
  if (memory != MAP_FAILED) {
    sweep();
  } else {
    if (descriptor_ >= 0 && ::lseek(descriptor_, 0, SEEK_END) < static_cast<off_t>(size)) ::unlink(path_.c_str());
    if (descriptor_ >= 0) ::close(descriptor_);
    descriptor_ = -1;
    memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc{};
  }
  memory_ = {static_cast<std::byte*>(memory), size};
  if (const int left = is_read_only && device_identity != 0 ? open_own(path_, 0) : -1; left >= 0) {
    if (::pread(left, memory, size, 0) != static_cast<ssize_t>(size)) header().version = 0;
    ::close(left);
  }
  if (device_identity != 0 && header().version == 0) copy_from_other_device(superblock.store_id);
  header().store_id = superblock.store_id;
}

/// Keeps the other file, since this image may be only a copy. Copies the header last, in case this process is killed.
void Tail::copy_from_other_device(uint64_t store_id) {
  for_each_left([&](const std::string& /*path*/, int descriptor, const Header& left) {
    const bool is_later = std::pair{left.epoch, left.head.load()} > std::pair{header().epoch, header().head.load()};
    if (left.store_id != store_id || left.written == left.head || !is_later) return;
    header().version = 0;
    const std::span ring = memory_.subspan(block_size);
    if (::pread(descriptor, ring.data(), ring.size(), block_size) != std::ssize(ring)) return;
    std::ignore = ::pread(descriptor, memory_.data(), block_size, 0);
  });
}

std::vector<Tail::Unwritten> Tail::unwritten() const {
  std::vector<Unwritten> runs;
  const uint64_t end = round_up(header().head, block_size);
  for (uint64_t from = round_down(header().written, block_size); from < end;) {
    const uint64_t to = std::min(end, round_down(from, stretch_) + stretch_);
    runs.push_back({place_of(from), {at(from), to - from}});
    from = to;
  }
  return runs;
}

bool overlay(std::span<const Tail::Unwritten> runs, uint64_t place, std::span<std::byte> bytes) {
  bool has_reached = false;
  for (const Tail::Unwritten& run : runs) {
    const uint64_t from = std::max(place, run.place);
    const uint64_t to = std::min(place + bytes.size(), run.place + run.blocks.size());
    if (from < to) std::copy_n(&run.blocks[from - run.place], to - from, &bytes[from - place]);
    has_reached = has_reached || from < to;
  }
  return has_reached;
}

Tail::~Tail() {
  if (is_lasting() && header().written == header().head) ::unlink(path_.c_str());
  ::munmap(memory_.data(), memory_.size());
  if (is_lasting()) ::close(descriptor_);
}

}  // namespace weir::labkvs
