#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <thread>
#include <utility>
#include <weir/device.hpp>
#include <weir/hash.hpp>
#include <weir/quantity.hpp>
#include <weir/stack_environment.hpp>
#include <weir/text.hpp>

namespace weir {
namespace {

constexpr uint64_t usual_sector = 4096;

/// The alignment that direct I/O on the file needs; 4096 if the kernel does not report it.
uint64_t direct_alignment(int descriptor) {
  // STATX_DIOALIGN and the place of its two fields, which headers from before Linux 6.1 lack.
  constexpr unsigned wanted = 0x2000;
  constexpr size_t fields_at = 0x98;
  struct statx status {};
  if (::statx(descriptor, "", AT_EMPTY_PATH, wanted, &status) == 0 && (status.stx_mask & wanted) != 0) {
    uint32_t of_memory = 0;
    uint32_t of_offsets = 0;
    const char* fields = reinterpret_cast<const char*>(&status) + fields_at;
    std::memcpy(&of_memory, fields, sizeof of_memory);
    std::memcpy(&of_offsets, fields + sizeof of_memory, sizeof of_offsets);
    if (of_offsets != 0) return std::max(of_offsets, of_memory);
  }
  int sector = 0;
  return ::ioctl(descriptor, BLKSSZGET, &sector) == 0 ? static_cast<uint64_t>(sector) : usual_sector;
}

bool only_reads(int descriptor) { return (::fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY; }

/// Readers take a shared lock: they need not exclude each other, and NFS grants an exclusive lock only to a writer.
bool try_lock(int descriptor) {
  return ::flock(descriptor, (only_reads(descriptor) ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0;
}

/// Retries, since the kernel keeps a killed process's lock until its last requests end. A runtime that is no daemon
/// releases its device shortly after its programs exit. It signals that with a second lock, which extends the wait.
void take_lock(int descriptor, bool is_daemon) {
  constexpr Duration pause = 2ms;
  struct flock mark {};
  for (Duration waited{}; !try_lock(descriptor); waited += pause) {
    mark = {F_WRLCK, SEEK_SET, 0, 1, 0};
    const bool is_leaving =
        errno == EWOULDBLOCK && ::fcntl(descriptor, F_OFD_GETLK, &mark) == 0 && mark.l_type != F_UNLCK;
    if (waited > (is_leaving ? 7000ms : 500ms)) return;
    std::this_thread::sleep_for(pause);
  }
  mark = {F_RDLCK, SEEK_SET, 0, 1, 0};
  if (!is_daemon) ::fcntl(descriptor, F_OFD_SETLK, &mark);
}

/// Syncing a file does not make its name durable. Errors are ignored, since some file systems cannot sync a directory.
void sync_name(const std::string& path) {
  const int directory = ::open(path.substr(0, path.rfind('/') + 1).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return;
  ::fsync(directory);
  ::close(directory);
}

/// The size of the store in an image, from its superblocks, which docs/store-format.md describes. 0 if it has none.
uint64_t size_of_store(int descriptor) {
  struct {
    std::array<char, 8> magic;
    uint64_t checksum;
    uint32_t version;
    uint32_t segment_count;
    uint64_t segment_size;
  } copy{};
  uint64_t least = UINT64_MAX;
  for (const off_t offset : {0, 4096}) {
    if (::pread(descriptor, &copy, sizeof copy, offset) != sizeof copy) continue;
    if (std::string_view{copy.magic.data(), copy.magic.size()} != "weir-kvs") continue;
    least = std::min(least, copy.segment_count * copy.segment_size);
  }
  return least != UINT64_MAX ? least : 0;
}

bool is_sparse(const struct stat& status) { return S_ISREG(status.st_mode) && status.st_blocks * 512 < status.st_size; }

/// An image that is fully allocated stays so. The new size is durable before the store can rely on it.
Result<> extend(int descriptor, const struct stat& status, const std::string& name, Bytes size) {
  const auto end = static_cast<off_t>(size.count);
  if (is_sparse(status)) {
    errno = ::ftruncate(descriptor, end) == 0 ? 0 : errno;
  } else {
    errno = ::posix_fallocate(descriptor, status.st_size, end - status.st_size);
  }
  if (errno == 0 && ::fsync(descriptor) == 0) return {};
  Result<> failure = system_failure("cannot give " + name + " a size of " + to_text(size));
  std::ignore = ::ftruncate(descriptor, status.st_size);
  return failure;
}

}  // namespace

MemoryDevice::~MemoryDevice() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

Result<> MemoryDevice::check_size(const Located<Bytes>& size) {
  if (size.value == 0_B) return bad_input(size.where, "a device's size is at least 1 B");
  return {};
}

Result<> MemoryDevice::open(Bytes size) {
  if (!bytes_.empty()) return {};
  void* memory = ::mmap(nullptr, size.count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return system_failure("cannot have " + to_text(size) + " of memory for a device");
  bytes_ = {static_cast<std::byte*>(memory), size.count};
  return {};
}

Result<> MemoryDevice::resize(Bytes size) {
  if (bytes_.empty() || size.count == bytes_.size()) return open(size);
  void* memory = ::mremap(bytes_.data(), bytes_.size(), size.count, MREMAP_MAYMOVE);
  if (memory == MAP_FAILED) return system_failure("cannot have " + to_text(size) + " of memory for a device");
  bytes_ = {static_cast<std::byte*>(memory), size.count};
  return {};
}

int64_t MemoryDevice::carry_out(const Request& request) const {
  const uint64_t size = request.size.count;
  if (size == 0 || request.op == Op::sync) return 0;
  std::byte* place = &bytes_[request.offset];
  if (request.op == Op::discard) {
    const auto page = static_cast<uint64_t>(::getpagesize());
    const uint64_t head = std::min(size, -request.offset % page);
    const uint64_t pages = (size - head) / page * page;
    std::memset(place, 0, head);
    std::memset(place + head + pages, 0, size - head - pages);
    return pages == 0 || ::madvise(place + head, pages, MADV_DONTNEED) == 0 ? 0 : -errno;
  }
  if (request.op == Op::read) {
    std::memcpy(request.data.data(), place, size);
  } else {
    std::memcpy(place, request.data.data(), size);
  }
  return static_cast<int64_t>(size);
}

Result<> FileDevice::check(const Options& options) {
  const auto& [path, where] = options.device;
  if (!path.starts_with('/') || path.find('\0') != std::string::npos) {
    return bad_input(where, "the device " + in_quotes(path) + " needs an absolute path, since a daemon opens it");
  }
  return options.size ? MemoryDevice::check_size(*options.size) : Result<>{};
}

Result<> FileDevice::open(const Options& options, Executor& executor) {
  const std::string& path = options.device.value;
  // Without O_CREAT, O_EXCL refuses a block device that is mounted, and has no effect on a file.
  const int flags = (executor.environment().is_inspected ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_EXCL | O_NOCTTY;
  descriptor_ = ::open(path.c_str(), flags);
  // A mistyped device name must not create an image in /dev.
  const bool names_device = path.starts_with("/dev/") && !path.starts_with("/dev/shm/");
  const bool is_new =
      descriptor_ < 0 && errno == ENOENT && options.create && !names_device && !executor.environment().is_inspected;
  if (is_new || descriptor_ >= 0) {
    Result<> checked = executor.environment().check_image(path, is_new);
    if (!checked) {
      close();
      return checked;
    }
  }
  if (is_new && !options.size) return fail("the image " + in_quotes(path) + " is missing; give a `size` to create it");
  if (is_new) descriptor_ = ::open(path.c_str(), flags | O_CREAT, 0600);
  if (descriptor_ < 0) {
    return errno == EBUSY ? fail(in_quotes(path) + " is in use: it is mounted, or another stack has it")
                          : system_failure((is_new ? "cannot create " : "cannot open ") + in_quotes(path));
  }
  take_lock(descriptor_, executor.environment().is_daemon);
  Result<> examined = examine(options, is_new);
  if (!examined) close();
  if (!examined && is_new) ::unlink(path.c_str());
  if (examined && is_new) sync_name(path);
  if (examined && !is_block_device_) executor.environment().note_image(path);
  if (examined && is_new) executor.say("created the image " + in_quotes(path) + ", of " + to_text(geometry_.size));
  return examined;
}

Result<> FileDevice::examine(const Options& options, bool is_new) {
  const std::string name = in_quotes(options.device.value);
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) return system_failure("cannot examine " + name);
  is_block_device_ = S_ISBLK(status.st_mode);
  is_sparse_ = is_new || is_sparse(status);
  if (!is_block_device_ && !S_ISREG(status.st_mode)) return fail(name + " is neither a file nor a block device");
  if (!try_lock(descriptor_)) {
    return errno == EWOULDBLOCK ? fail(name + " is in use by another stack") : system_failure("cannot lock " + name);
  }
  if (is_new && ::ftruncate(descriptor_, static_cast<off_t>(options.size->value.count)) != 0) {
    return system_failure("cannot give " + name + " a size of " + to_text(options.size->value));
  }
  const Bytes size{static_cast<uint64_t>(std::max<off_t>(::lseek(descriptor_, 0, SEEK_END), 0))};
  geometry_ = {.size = options.size ? options.size->value : size};
  geometry_.identity = (is_block_device_ ? mix(0, status.st_rdev) : mix(mix(1, status.st_dev), status.st_ino)) | 1U;
  if (size == 0_B) return fail(name + " is empty; remove it to have it created, or give it a size with truncate");
  // Only a store's image is extended, so a mistyped path changes no other file.
  const uint64_t stored = geometry_.size > size && !is_block_device_ ? size_of_store(descriptor_) : 0;
  if (stored > size.count) {
    return fail(name + " has been cut short: it has " + to_text(size) + ", and its store " + to_text(Bytes{stored}));
  }
  if (stored != 0 && only_reads(descriptor_)) {
    geometry_.size = size;
  } else if (stored != 0) {
    WEIR_TRY(extend(descriptor_, status, name, geometry_.size));
  } else if (geometry_.size > size) {
    return fail(name + " has " + to_text(size) + ", less than the `size` asked for" +
                (is_block_device_ ? "" : "; if it holds nothing, remove it to have it created anew"));
  }
  if (!options.direct) return {};
  if (::fcntl(descriptor_, F_SETFL, O_DIRECT) != 0)
    return system_failure("cannot use " + name + " with `direct: true`");
  geometry_.alignment = {direct_alignment(descriptor_)};
  return {};
}

void FileDevice::close() {
  if (descriptor_ < 0) return;
  // Unlock explicitly: the kernel may keep the file open for a moment after its last request.
  ::flock(descriptor_, LOCK_UN);
  ::close(std::exchange(descriptor_, -1));
}

int64_t FileDevice::carry_out(const Request& request) const {
  const auto offset = static_cast<off_t>(request.offset);
  const auto call = [&]() -> int64_t {
    if (request.op == Op::sync) return ::fdatasync(descriptor_);
    if (request.size == 0_B) return 0;
    if (request.op == Op::read) return ::pread(descriptor_, request.data.data(), request.data.size(), offset);
    if (request.op == Op::write) return ::pwrite(descriptor_, request.data.data(), request.data.size(), offset);
    const std::array<uint64_t, 2> range{request.offset, request.size.count};
    if (is_block_device_) return ::ioctl(descriptor_, BLKDISCARD, range.data());
    return ::fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, static_cast<off_t>(range[1]));
  };
  const int64_t result = TEMP_FAILURE_RETRY(call());
  return result < 0 ? -errno : result;
}

}  // namespace weir
