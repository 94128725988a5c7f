#include "open_files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <weir/text.hpp>

namespace weir::labfs {
namespace {

using Family = files::Lock::Family;

constexpr uint64_t table_version = 1;

uint64_t this_process() {
  static const uint64_t number = [] {
    uint64_t drawn = 0;
    while (::getrandom(&drawn, sizeof drawn, 0) != sizeof drawn) continue;
    return drawn;
  }();
  return number;
}

}  // namespace

OpenFiles::~OpenFiles() {
  if (table_ != nullptr) ::munmap(table_, sizeof(Table));
  if (tethers_ >= 0) ::close(tethers_);
}

Result<> OpenFiles::start(const Surroundings& surroundings) {
  const std::string path = surroundings.directory + '/' + tethers_name;
  constexpr mode_t read_only = 0555;
  if (::mkdir(path.c_str(), read_only) == 0) ::chmod(path.c_str(), read_only);
  tethers_ = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (tethers_ < 0) return system_failure("cannot open " + in_quotes(path));

  const int file = ::open(surroundings.kept_file.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  void* memory = MAP_FAILED;
  if (file >= 0 && (errno = ::posix_fallocate(file, 0, sizeof(Table))) == 0) {
    memory = ::mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  const Failure failure = system_failure("cannot keep open files in " + in_quotes(surroundings.kept_file));
  if (file >= 0) ::close(file);
  if (memory == MAP_FAILED) return failure;
  table_ = static_cast<Table*>(memory);
  take_up();
  return {};
}

void OpenFiles::take_up() {
  if (table_->version != table_version && table_->version != 0)
    std::memset(static_cast<void*>(table_), 0, sizeof(Table));
  table_->version = table_version;
  const bool is_new_process = std::exchange(table_->process, this_process()) != this_process();
  for (uint32_t slot = most_files; slot-- > 0;) {
    OpenFile& file = table_->files[slot];
    if (file.handle == 0) {
      free_.push_back(slot);
      continue;
    }
    handles_by_node_.emplace(file.node, file.handle);
    if (file.tether != 0) tethered_.push_back(file.handle);
    if (file.tether == 0 && is_new_process) close(file);
  }
}

bool OpenFiles::make_room() {
  sweep(free_.empty() ? tethered_.size() : 2);
  return !free_.empty();
}

OpenFile& OpenFiles::open(uint64_t node, uint32_t flags, uint32_t user, uint64_t tether, uint64_t secret) {
  const uint64_t handle = ((secret | 1U) * most_files + free_.back()) % (uint64_t{1} << files::handle_bits);
  free_.pop_back();
  handles_by_node_.emplace(node, handle);
  if (tether != 0) tethered_.push_back(handle);
  return slot_of(handle) = {handle, node, tether, 0, 0, {}, flags, user};
}

/// Root hands its files on to the users that it becomes, and the kernel has made its own checks.
OpenFile* OpenFiles::find(uint64_t handle, const Request& request) const {
  OpenFile& file = slot_of(handle);
  const uint32_t user = request.caller->user;
  const bool may_use = file.user == user || file.user == 0 || user == 0 || request.id.queue == 0;
  return handle != 0 && file.handle == handle && may_use ? &file : nullptr;
}

template <class Condition>
void OpenFiles::unlock_where(Condition is_meant) {
  for (size_t index = table_->lock_count; index-- > 0;) {
    if (!is_meant(table_->locks[index])) continue;
    table_->locks[index] = locks().back();
    --table_->lock_count;
  }
}

void OpenFiles::close(OpenFile& file) {
  const uint64_t handle = file.handle;
  unlock_where([&](const Held& held) { return held.handle == handle; });
  auto entry = handles_by_node_.find(file.node);
  while (entry->second != handle) ++entry;
  handles_by_node_.erase(entry);
  free_.push_back(handle % most_files);
  file.handle = 0;
}

bool OpenFiles::close_if_abandoned(OpenFile& file) {
  struct flock probe {};
  probe.l_type = F_WRLCK;
  probe.l_start = static_cast<off_t>(file.tether);
  probe.l_len = 1;
  if (file.tether == 0 || (::fcntl(tethers_, F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK)) return false;
  close(file);
  return true;
}

bool OpenFiles::is_open(uint64_t node) {
  for (;;) {
    const auto entry = handles_by_node_.find(node);
    if (entry == handles_by_node_.end()) return false;
    if (!close_if_abandoned(slot_of(entry->second))) return true;
  }
}

void OpenFiles::sweep(size_t count) {
  for (count = std::min(count, tethered_.size()); count > 0; --count) {
    const uint64_t handle = tethered_.front();
    tethered_.pop_front();
    if (slot_of(handle).handle == handle && !close_if_abandoned(slot_of(handle))) tethered_.push_back(handle);
  }
}

const OpenFiles::Held* OpenFiles::in_the_way_of(const Held& wanted) {
  for (;;) {
    const auto found = std::ranges::find_if(locks(), [&](const Held& held) {
      return held.node == wanted.node && (held.family == Family::flock) == (wanted.family == Family::flock) &&
             (held.family != wanted.family || held.owner != wanted.owner) && held.start <= wanted.last &&
             wanted.start <= held.last && (held.type == F_WRLCK || wanted.type == F_WRLCK);
    });
    if (found == locks().end()) return nullptr;
    const Held held = *found;
    OpenFile& file = slot_of(held.handle);
    if (file.handle != held.handle) {
      unlock_where([&](const Held& other) { return other.handle == held.handle; });
    } else if (!close_if_abandoned(file)) {
      // A child may keep the file open after the process that locked it has ended.
      const bool has_ended = held.family == Family::process && file.tether != 0 && held.pid != 0 &&
                             ::kill(static_cast<pid_t>(held.pid), 0) != 0 && errno == ESRCH;
      if (!has_ended) return &*found;
      unlock_process(held.node, held.owner);
    }
  }
}

int OpenFiles::lock(const OpenFile& file, files::Lock& wanted, bool is_test) {
  Held own{file.node,
           file.handle,
           wanted.family == Family::process ? wanted.owner : file.handle,
           wanted.start,
           wanted.length == 0 ? INT64_MAX : wanted.start + (wanted.length - 1),
           wanted.pid,
           wanted.type,
           wanted.family};
  const auto is_own = [&own](const Held& held) {
    return held.node == own.node && held.family == own.family && held.owner == own.owner;
  };
  // As in the kernel, flock lets go before it asks, so two readers that both want to write do not wait for ever.
  if (own.family == Family::flock && !is_test) unlock_where(is_own);
  const Held* other = own.type == F_UNLCK ? nullptr : in_the_way_of(own);
  if (is_test && other == nullptr) wanted.type = F_UNLCK;
  if (is_test && other != nullptr) {
    const int64_t length = other->last == INT64_MAX ? 0 : other->last - other->start + 1;
    wanted = {other->start, length, 0, other->pid, other->type, SEEK_SET, other->family};
  }
  if (is_test || other != nullptr) return is_test ? 0 : -EAGAIN;

  // What it holds already is joined to the new range if it is of the same type, and else cut back.
  const auto touches = [&is_own, start = own.start, last = own.last](const Held& held) {
    return is_own(held) && held.start - 1 <= last && start - 1 <= held.last;
  };
  std::vector<Held> after;
  Held joined = own;
  size_t replaced = 0;
  for (const Held& held : locks()) {
    if (!touches(held)) continue;
    ++replaced;
    if (held.type == own.type) {
      joined.start = std::min(joined.start, held.start);
      joined.last = std::max(joined.last, held.last);
      continue;
    }
    if (held.start < own.start) after.emplace_back(held).last = own.start - 1;
    if (held.last > own.last) after.emplace_back(held).start = own.last + 1;
  }
  if (own.type != F_UNLCK) after.push_back(joined);
  if (table_->lock_count - replaced + after.size() > most_locks) return -ENOLCK;
  unlock_where(touches);
  for (const Held& held : after) {
    table_->locks[table_->lock_count] = held;
    ++table_->lock_count;
  }
  return 0;
}

void OpenFiles::unlock_process(uint64_t node, uint64_t owner) {
  unlock_where(
      [&](const Held& held) { return held.node == node && held.family == Family::process && held.owner == owner; });
}

}  // namespace weir::labfs
