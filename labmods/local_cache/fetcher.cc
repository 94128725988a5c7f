#include "fetcher.hpp"

#include <sys/file.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <weir/copy_source.hpp>

#include "network_file_systems.hpp"

namespace weir::labmods::caching {
namespace {

/// How soon an entry that `is_live` is looked at again.
constexpr Duration live_ttl = 2s;
constexpr Duration longest_wait_for_another = 2s;
constexpr Duration pause_after_failure = 5s;
constexpr uint64_t piece_size = largest_small_file.count;
constexpr uint64_t largest_listing = (256_MiB).count;

/// Nothing if a time lies outside the years 1678 to 2262.
std::optional<Attributes> attributes_from(const struct stat& status) {
  bool fits = true;
  const auto time = [&](const timespec& given) {
    fits = fits && given.tv_sec > INT64_MIN / 1'000'000'000 && given.tv_sec < INT64_MAX / 1'000'000'000;
    return fits ? given.tv_sec * 1'000'000'000 + given.tv_nsec : 0;
  };
  const Attributes attributes{status.st_dev,
                              status.st_ino,
                              static_cast<uint64_t>(status.st_size),
                              static_cast<uint64_t>(status.st_blocks),
                              time(status.st_atim),
                              time(status.st_mtim),
                              time(status.st_ctim),
                              status.st_mode,
                              static_cast<uint32_t>(status.st_nlink),
                              status.st_uid,
                              status.st_gid,
                              static_cast<uint32_t>(status.st_blksize),
                              0};
  return fits ? std::optional{attributes} : std::nullopt;
}

bool is_same_version(const Attributes& left, const Attributes& right) {
  return left.error == right.error && left.size == right.size && left.modified == right.modified &&
         left.changed == right.changed && left.mode == right.mode && left.user == right.user &&
         left.group == right.group;
}

uint64_t checksum_of(std::span<const char> bytes) { return mix(0, {bytes.data(), bytes.size()}) | 1U; }

}  // namespace

std::string_view problem_text(int error) {
  switch (error) {
    case ENOENT: return "has been removed";
    case ENOSPC:
    case EDQUOT: return "has no room on its disk";
    case EROFS:
    case EACCES:
    case EPERM: return "cannot be written";
    case EUCLEAN: return "is damaged";
    case ENOMEM: return "cannot be mapped, for lack of memory";
    case EIO: return "is on a disk that gives errors";
    default: return "cannot be used";
  }
}

bool is_fresh(Index index, const Found& found, std::string_view path, Duration ttl, Instant now) {
  const Record& record = found.record;
  return found && record.checked_at != Instant{} &&
         now - record.checked_at < (record.is_live ? std::min(ttl, live_ttl) : ttl) &&
         !found.entry->is_spoiled.load(std::memory_order_acquire) &&
         Changes{index}.is_unchanged(path, record.attributes, record.checked_at);
}

struct stat status_from(const Attributes& attributes) {
  const auto time = [](int64_t nanoseconds) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(Duration{nanoseconds});
    return timespec{seconds.count(), (Duration{nanoseconds} - seconds).count()};
  };
  struct stat status {};
  status.st_dev = attributes.device;
  status.st_ino = attributes.inode;
  status.st_nlink = attributes.links;
  status.st_mode = attributes.mode;
  status.st_uid = attributes.user;
  status.st_gid = attributes.group;
  status.st_size = static_cast<off_t>(attributes.size);
  status.st_blksize = attributes.block_size;
  status.st_blocks = static_cast<blkcnt_t>(attributes.blocks);
  status.st_atim = time(attributes.accessed);
  status.st_mtim = time(attributes.modified);
  status.st_ctim = time(attributes.changed);
  return status;
}

/// A copy that is being made. Its lock is the right to make it, which a process that is killed thus hands on.
class Fetcher::Partial {
 public:
  Partial(Folder& folder, Key key)
      : folder_{folder},
        name_{partial_folder, key},
        file{folder.kernel, folder.directory.get(), name_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW, 0600} {}
  Partial(const Partial&) = delete;
  ~Partial() {
    if (!is_locked_) return;
    if (has_its_name()) folder_.kernel.call(SYS_unlinkat, folder_.directory.get(), name_.c_str(), 0);
    folder_.kernel.call(SYS_flock, file.get(), LOCK_UN);
  }

  bool lock(Duration longest_wait) {
    const Instant end = folder_.clock.now() + longest_wait;
    for (Duration pause = 100us;; pause = std::min<Duration>(pause * 3 / 2, 5ms)) {
      is_locked_ = folder_.kernel.call(SYS_flock, file.get(), LOCK_EX | LOCK_NB) == 0;
      if (is_locked_ || folder_.clock.now() >= end) return is_locked_;
      pause_for(folder_.kernel, pause);
    }
  }
  /// False once its last holder has published it or given up, or it has been evicted.
  [[nodiscard]] bool has_its_name() const {
    struct stat named {};
    struct stat own {};
    return folder_.kernel.call(SYS_newfstatat, folder_.directory.get(), name_.c_str(), &named, 0) == 0 &&
           file.status(own) && own.st_ino == named.st_ino;
  }

 private:
  Folder& folder_;
  KeyPath name_;
  bool is_locked_ = false;

 public:
  OpenFile file;
  uint64_t size = 0;
  uint64_t checksum = 0;
  long identity = 0;
  mode_t mode = 0400;
};

Fetcher::Fetcher(Blocking& blocking, Folder& folder, Usage& usage, Duration ttl, const Request& cause)
    : kernel_{blocking}, folder_{folder}, usage_{usage}, ttl_{ttl}, cause_{cause}, path_{cause.path} {}

bool Fetcher::admit(Op op, Bytes size) {
  return kernel_.admit({.op = op,
                        .channel = cause_.channel,
                        .options_channel = cause_.options_channel,
                        .size = size,
                        .path = cause_.path,
                        .caller = cause_.caller});
}

Fetcher::Outcome Fetcher::fail_locally(int error) {
  if (error == 0 || error == EMFILE || error == EINTR) return Outcome::failed;
  usage_.note_problem(error);
  usage_.paused_until = folder_.clock.now() + pause_after_failure;
  return Outcome::failed;
}

Fetcher::Outcome Fetcher::fail_at_source(long error) {
  source_error_ = static_cast<int>(error < 0 ? -error : error);
  return Outcome::failed;
}

/// 0 for a file system on a block device, and where it cannot be learnt.
uint32_t Fetcher::file_system_of(const Attributes& attributes) {
  if (attributes.error != 0 || S_ISLNK(attributes.mode) || major(attributes.device) != 0) return 0;
  const uint64_t device = uint64_t{minor(attributes.device)} << 32U;
  if (const uint64_t known = usage_.file_system; known != 0 && known >> 32U << 32U == device)
    return static_cast<uint32_t>(known);
  struct statfs mount {};
  if (kernel_.call(SYS_statfs, path_.c_str(), &mount) != 0) return 0;
  usage_.file_system = device | static_cast<uint32_t>(mount.f_type);
  return static_cast<uint32_t>(mount.f_type);
}

/// FUSE makes up inode numbers, and gives a file another whenever the kernel has forgotten it.
bool Fetcher::is_same_file(const Attributes& earlier, const Attributes& now) {
  return is_same_version(earlier, now) && (earlier.inode == now.inode || file_system_of(now) == fuse_magic);
}

bool Fetcher::is_renumbered(const Found& found, int descriptor) {
  Text link{"/proc/"};
  link << cause_.caller->pid << "/fd/" << static_cast<uint32_t>(descriptor);
  struct stat status {};
  const bool is_open = kernel_.call(SYS_newfstatat, AT_FDCWD, link.c_str(), &status, 0) == 0;
  const std::optional<Attributes> now = is_open ? attributes_from(status) : std::nullopt;
  const Attributes& recorded = found.record.attributes;
  return now && (now->device != recorded.device || now->inode != recorded.inode) && is_same_file(recorded, *now);
}

Found Fetcher::look_up() {
  const Key key = folder_.index.key_of(cause_.path);
  const Found earlier = folder_.index.find(key);
  if (!admit(Op::stat)) return {};
  const Instant began = folder_.clock.now();
  struct stat status {};
  const long result = kernel_.call(SYS_newfstatat, AT_FDCWD, path_.c_str(), &status, AT_SYMLINK_NOFOLLOW);
  std::optional<Attributes> attributes = attributes_from(status);
  source_error_ = static_cast<int>(-result);
  if (!attributes || (result != 0 && result != -ENOENT && result != -ENOTDIR)) return {};
  attributes->error = source_error_;

  // The call may have been long, and the index must be looked at before it is touched.
  int error = 0;
  if (!Index::open(kernel_, folder_.path, folder_.clock.now(), error)) return {};
  const Record& was = earlier.record;
  // A rename through Weir may have put a file of the same size and times in its place.
  const bool is_same =
      earlier && is_same_file(was.attributes, *attributes) &&
      Changes{folder_.index}.is_unchanged(cause_.path, was.attributes, std::max(was.checked_at, Instant{1ns}));
  const bool may_be_renumbered =
      earlier && was.attributes.device == attributes->device && was.attributes.mode == attributes->mode
          ? was.may_be_renumbered
          : is_network_file_system(file_system_of(*attributes));
  const bool is_special =
      result == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode);
  const bool is_live =
      is_special || (S_ISREG(status.st_mode) && Changes{folder_.index}.has_writer(kernel_, status.st_ino));

  Update update{folder_};
  Found found = update ? update.find_or_add(key, usage_.size_limit) : Found{};
  if (update.error() != 0) fail_locally(update.error());
  Record& record = found.record;
  if (!found || record.checked_at > began) return found;
  // Another process may have made the entry, and begun its copy, since `earlier` was read.
  const bool stays =
      is_same_version(record.attributes, *attributes) && (is_same || record.attributes.inode == status.st_ino);
  if (found.entry->is_spoiled.exchange(false) || !stays || is_live) {
    update.drop_copy(found);
    record.access_known = 0;
    record.is_unfit = false;
  }
  record.attributes = *attributes;
  record.checked_at = began;
  record.is_live = is_live;
  record.may_be_renumbered = may_be_renumbered;
  Update::store(found);
  found.entry->is_uncounted_miss = true;
  return found;
}

bool Fetcher::find_again(const Update& update, Found& found) {
  const Found now = update ? folder_.index.find(found.record.key) : Found{};
  const Attributes& was = found.record.attributes;
  if (!now || now.entry->is_spoiled || now.record.is_live || !is_same_version(now.record.attributes, was) ||
      now.record.attributes.inode != was.inode) {
    return false;
  }
  found = now;
  return true;
}

void Fetcher::check_access(Found& found, int mode) {
  for (const int right : {R_OK, X_OK}) {
    if ((mode & right & ~found.record.access_known) == 0) continue;
    const long result = admit(Op::access) ? kernel_.call(SYS_faccessat, AT_FDCWD, path_.c_str(), right) : -EINTR;
    if (result != 0 && result != -EACCES) return;
    const Update update{folder_};
    if (!find_again(update, found)) return;
    found.record.access_known |= right;
    found.record.access_allowed = (found.record.access_allowed & ~right) | (result == 0 ? right : 0);
    Update::store(found);
  }
}

/// Where times are whole seconds, a second change within the same one would not show.
bool Fetcher::has_changed_lately(const Attributes& attributes) const {
  timespec now{};
  kernel_.call(SYS_clock_gettime, CLOCK_REALTIME, &now);
  const Duration age =
      std::chrono::seconds{now.tv_sec} + Duration{now.tv_nsec} - Duration{std::max<int64_t>(attributes.modified, 0)};
  const Duration quiet =
      std::max<Duration>(ttl_ == forever ? 0s : ttl_, attributes.modified % 1'000'000'000 == 0 ? 1s : 0s);
  // A time that is far ahead was set by hand, and one that is a little ahead by a server's clock.
  const bool is_young = age < quiet && age > -1h && quiet > 0s;
  if (auto none = Usage::Remark::none; is_young && age > default_ttl && S_ISREG(attributes.mode))
    usage_.young_files.compare_exchange_strong(none, Usage::Remark::due);
  return is_young;
}

bool Fetcher::is_as_recorded(const OpenFile& source, const Found& found, Partial& partial) {
  struct stat status {};
  const std::optional<Attributes> now = source.status(status) ? attributes_from(status) : std::nullopt;
  partial.identity = identity_of_source(kernel_, source.get(), status);
  return now && is_same_file(found.record.attributes, *now);
}

/// A small copy is not synced, which would cost more than the fetch. Its checksum is compared once after a restart.
bool Fetcher::verify(Found& found) {
  const Record& record = found.record;
  const OpenFile copy{kernel_, folder_.directory.get(),
                      S_ISREG(record.attributes.mode) ? Text{files_folder, cause_.path}.c_str()
                                                      : KeyPath{names_folder, record.key}.c_str(),
                      O_RDONLY};
  struct stat status {};
  bool is_whole = copy.status(status) && tag_of_copy(status) == record.tag;
  if (is_whole && record.is_unverified && record.checksum != 0 && status.st_size > 0) {
    const Buffer buffer{kernel_, static_cast<size_t>(status.st_size)};
    is_whole = copy.read(buffer.bytes, 0) == 0 && checksum_of(buffer.bytes) == record.checksum;
  }
  const uint64_t tag = record.tag;
  Update update{folder_};
  if (!find_again(update, found) || record.tag != tag) return false;
  found.record.is_unverified = false;
  is_whole ? Update::store(found) : update.drop_copy(found);
  if (!is_whole) usage_.note_problem(EUCLEAN);
  return is_whole;
}

Fetcher::Outcome Fetcher::reserve(Found& found, Bytes size, Urge urge) {
  Update update{folder_};
  if (!find_again(update, found)) return fail_locally(update.error());
  if (found.record.tag != 0) return Outcome::present;
  if (size > folder_.largest_file) return Outcome::no_room;
  // A process that was killed has left its room.
  if (found.record.held == size) return Outcome::copied;
  const Bytes limit = usage_.size_limit;
  if ((urge == Urge::on_a_miss || size > limit) && !update.admits(*found.entry, size, limit)) return Outcome::no_room;
  if (!update.make_room(size, limit, usage_.evictions) || !find_again(update, found)) return Outcome::no_room;
  struct statfs disk {};
  if (kernel_.call(SYS_fstatfs, folder_.directory.get(), &disk) == 0 && disk.f_blocks > 0 &&
      disk.f_bavail * static_cast<uint64_t>(disk.f_bsize) < size.count) {
    usage_.note_problem(ENOSPC);
    return Outcome::no_room;
  }
  return update.hold(found, cause_.path, size) ? Outcome::copied : fail_locally(update.error());
}

Fetcher::Outcome Fetcher::fetch(Found& found, Urge urge) {
  const Record& record = found.record;
  const bool needs_look = record.is_unverified || urge == Urge::demanded;
  if (record.tag != 0 && (!needs_look || verify(found))) return Outcome::present;
  const mode_t mode = record.attributes.mode;
  if (record.tag != 0 || folder_.clock.now() < usage_.paused_until.load()) return Outcome::failed;
  if (record.is_unfit || (S_ISREG(mode) && (mode & (S_ISUID | S_ISGID)) != 0)) return Outcome::unfit;
  if (record.is_live || (!S_ISLNK(mode) && has_changed_lately(record.attributes))) return Outcome::changed_lately;

  Partial partial{folder_, record.key};
  // Its holder has made it read-only, and is about to publish it.
  if (!partial.file && partial.file.error() != EACCES) return fail_locally(partial.file.error());
  const bool is_large = S_ISREG(mode) && record.attributes.size > piece_size;
  const bool is_own = partial.file && partial.lock(is_large ? 0s : longest_wait_for_another) && partial.has_its_name();
  Outcome outcome = Outcome::failed;
  if (is_own) outcome = S_ISREG(mode) ? fetch_file(found, partial, urge) : fetch_names(found, partial);
  if (outcome == Outcome::copied || outcome == Outcome::present || outcome == Outcome::no_room) return outcome;
  Update update{folder_};
  const bool is_unfit = outcome == Outcome::unfit;
  Found now = update ? folder_.index.find(record.key) : Found{};
  if (now && is_own && now.record.tag == 0 && partial.has_its_name()) update.drop_copy(now);
  if (!find_again(update, found)) return outcome;
  found.record.is_unfit = is_unfit;
  Update::store(found);
  if (!partial.file && record.held == 0_B) fail_locally(partial.file.error());
  return record.tag != 0 ? Outcome::present : outcome;
}

Fetcher::Outcome Fetcher::fetch_file(Found& found, Partial& partial, Urge urge) {
  const Attributes attributes = found.record.attributes;
  const Outcome reserved = reserve(found, room_for(attributes.size), urge);
  if (reserved != Outcome::copied) return reserved;
  if (!admit(Op::open)) return Outcome::failed;
  // It may have become a FIFO.
  const OpenFile source{kernel_, AT_FDCWD, path_.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY};
  if (!source) return fail_at_source(source.error());
  if ((attributes.mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0 &&
      kernel_.call(SYS_faccessat, AT_FDCWD, path_.c_str(), X_OK) == 0) {
    if (kernel_.call(SYS_fgetxattr, source.get(), "security.capability", nullptr, 0) > 0) return Outcome::unfit;
    partial.mode = 0500;
  }
  const Outcome outcome = copy_data(source, found, partial);
  if (is_as_recorded(source, found, partial)) return outcome == Outcome::copied ? publish(found, partial) : outcome;
  if (const Update update{folder_}; update) found.entry->is_spoiled = true;
  return Outcome::changed_lately;
}

Fetcher::Outcome Fetcher::copy_data(const OpenFile& source, Found& found, Partial& partial) {
  constexpr uint64_t window = 8 * piece_size;
  // The kernel reads ahead no more than this for each piece of advice.
  constexpr uint64_t advice_size = (128_KiB).count;
  const uint64_t size = partial.size = found.record.attributes.size;
  const Buffer buffer{kernel_, std::clamp<uint64_t>(size, 1, piece_size)};
  if (buffer.bytes.empty()) return Outcome::failed;
  for (uint64_t done = 0, asked = 0; done < size;) {
    while (asked < std::min(size, done + window)) {
      const uint64_t end = std::min(size, asked + piece_size);
      if (!admit(Op::read, Bytes{end - asked})) return Outcome::failed;
      for (; size > advice_size && asked < end; asked += advice_size) {
        kernel_.call(SYS_fadvise64, source.get(), asked, advice_size, POSIX_FADV_WILLNEED);
      }
      asked = end;
    }
    const std::span<char> piece = buffer.bytes.first(std::min(size - done, piece_size));
    if (const int error = source.read(piece, done); error != 0) return fail_at_source(error);
    usage_.fetched_bytes += piece.size();
    const bool is_code = partial.mode != 0400 || std::string_view{piece.data(), piece.size()}.starts_with("\177ELF");
    if (done == 0 && is_code && !usage_.can_execute) return Outcome::unfit;
    if (const int error = partial.file.write(piece, done); error != 0) return fail_locally(error);
    if (size <= piece_size) partial.checksum = checksum_of(piece);
    done += piece.size();
  }
  // The files of /proc and the like have more than their size says.
  return size > 0 || source.read(buffer.bytes, 0) == ENODATA ? Outcome::copied : Outcome::unfit;
}

long Fetcher::read_listing(const Found& found, Partial& partial, Buffer& buffer) {
  constexpr size_t batch = (64_KiB).count;
  if (!admit(Op::open)) return -EINTR;
  const OpenFile directory{kernel_, AT_FDCWD, path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW};
  if (!directory) return -directory.error();
  for (size_t size = 0;;) {
    if (buffer.bytes.size() - size < batch && (size > largest_listing || !buffer.grow(2 * size + batch))) return -EFBIG;
    const long more =
        admit(Op::readdir) ? kernel_.call(SYS_getdents64, directory.get(), &buffer.bytes[size], batch) : -EINTR;
    if (more < 0) return more;
    if (more == 0) return is_as_recorded(directory, found, partial) ? static_cast<long>(size) : -ESTALE;
    size += static_cast<size_t>(more);
  }
}

Fetcher::Outcome Fetcher::fetch_names(Found& found, Partial& partial) {
  Buffer buffer{kernel_, (128_KiB).count};
  if (buffer.bytes.empty()) return Outcome::failed;
  long size = -EINTR;
  if (S_ISDIR(found.record.attributes.mode)) {
    size = read_listing(found, partial, buffer);
  } else if (admit(Op::readlink)) {
    size = kernel_.call(SYS_readlinkat, AT_FDCWD, path_.c_str(), buffer.bytes.data(), buffer.bytes.size());
  }
  if (size == 0 || size == -EFBIG || size == -EACCES) return Outcome::unfit;
  if (size < 0) return fail_at_source(size);
  const std::span<char> bytes = buffer.bytes.first(partial.size = static_cast<size_t>(size));
  const Outcome reserved = reserve(found, room_for(bytes.size()), Urge::demanded);
  if (reserved != Outcome::copied) return reserved;
  if (const int error = partial.file.write(bytes, 0); error != 0) return fail_locally(error);
  if (bytes.size() <= piece_size) partial.checksum = checksum_of(bytes);
  return publish(found, partial);
}

Fetcher::Outcome Fetcher::publish(Found& found, Partial& partial) {
  const int file = partial.file.get();
  const Attributes& source = found.record.attributes;
  const SourceStatus noted{source.device, source.inode, partial.size, status_from(source).st_mtim,
                           source.mode,   source.user,  source.group, source.block_size};
  kernel_.call(SYS_fsetxattr, file, SourceStatus::name, &noted, sizeof noted, 0);
  const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {noted.modified.tv_sec, partial.identity}}};
  // A process that was killed may have left more.
  long result = kernel_.call(SYS_ftruncate, file, partial.size);
  if (result == 0) result = kernel_.call(SYS_utimensat, file, nullptr, times.data(), 0);
  if (result == 0 && partial.size > piece_size) result = kernel_.call(SYS_fsync, file);
  struct stat status {};
  if (result != 0 || !partial.file.status(status)) return fail_locally(static_cast<int>(-result));

  const Instant began = found.record.checked_at;
  Update update{folder_};
  if (!find_again(update, found) || found.record.held == 0_B || !partial.has_its_name() ||
      !Changes{folder_.index}.is_unchanged(cause_.path, found.record.attributes, began)) {
    return update.error() != 0 ? fail_locally(update.error()) : Outcome::changed_lately;
  }
  Found done = found;
  done.record.tag = tag_of_copy(status);
  done.record.checksum = partial.checksum;
  done.record.is_unverified = false;
  kernel_.call(SYS_fchmod, file, partial.mode);
  if (!update.publish(done, cause_.path)) return fail_locally(update.error());
  found = done;
  return Outcome::copied;
}

long Fetcher::read_link(const Found& found, std::span<char> text) {
  const OpenFile copy{kernel_, folder_.directory.get(), KeyPath{names_folder, found.record.key}.c_str(), O_RDONLY};
  struct stat status {};
  const bool is_whole = copy.status(status) && tag_of_copy(status) == found.record.tag;
  const auto size = static_cast<size_t>(status.st_size);
  if (is_whole) return size <= text.size() && copy.read(text.first(size), 0) == 0 ? status.st_size : -1;
  if (copy.error() != EMFILE) reject_copy(folder_.index, usage_, found.record.key, found.record.tag);
  return -1;
}

void reject_copy(Index index, Usage& usage, Key key, uint64_t tag) {
  const Found found = index.find(key);
  // Otherwise it has just been evicted.
  if (!found || found.record.tag != tag) return;
  found.entry->is_spoiled = true;
  usage.note_problem(EUCLEAN);
}

}  // namespace weir::labmods::caching
