#include "open_files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <weir/hash.hpp>
#include <weir/text.hpp>

namespace weir::labfs {
namespace {

using Family = files::Lock::Family;

constexpr uint64_t table_version = 1;
constexpr size_t most_holders = 65536;
constexpr uint64_t most_wrong_guesses = 1024;

uint64_t identity_of(const Caller& caller) { return uint64_t{caller.user} << 32U | caller.pid; }

/// A compiler barrier: keeps stores in order, for the next daemon, which finds the table as a kill left it.
void compiler_barrier() { std::atomic_signal_fence(std::memory_order_seq_cst); }

uint64_t this_process() {
  static const uint64_t number = [] {
    uint64_t drawn = 0;
    while (::getrandom(&drawn, sizeof drawn, 0) != sizeof drawn) continue;
    return drawn;
  }();
  return number;
}

}  // namespace

bool has_ended(uint32_t pid) { return pid != 0 && ::kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH; }

OpenFiles::~OpenFiles() {
  if (table_ != nullptr) ::munmap(table_, sizeof(Table));
  if (liveness_directory_ >= 0) ::close(liveness_directory_);
}

Result<> OpenFiles::start(StackEnvironment& environment) {
  callers_ = environment.caller_table();
  const std::string path = environment.directory + '/' + liveness_directory_name;
  constexpr mode_t read_only = 0555;
  if (::mkdir(path.c_str(), read_only) == 0) ::chmod(path.c_str(), read_only);
  liveness_directory_ = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (liveness_directory_ < 0) return system_failure(fmt::format("cannot open {}", in_quotes(path)));

  const int file = ::open(environment.kept_file.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  void* memory = MAP_FAILED;
  if (file >= 0 && (errno = ::posix_fallocate(file, 0, sizeof(Table))) == 0) {
    memory = ::mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  const Failure failure = system_failure(fmt::format("cannot keep open files in {}", in_quotes(environment.kept_file)));
  if (file >= 0) ::close(file);
  if (memory == MAP_FAILED) return failure;
  table_ = static_cast<Table*>(memory);
  recover();
  return {};
}

void OpenFiles::recover() {
  if (table_->version != table_version && table_->version != 0)
    std::memset(static_cast<void*>(table_), 0, sizeof(Table));
  table_->version = table_version;
  unlock_where([](const Held& held) { return held.node == 0; });
  const bool is_new_process = std::exchange(table_->process, this_process()) != this_process();
  kernel_.opens.clear();
  for (uint32_t slot = most_files; slot-- > 0;) {
    OpenFile& file = table_->files[slot];
    if (file.handle == 0) {
      free_.push_back(slot);
      continue;
    }
    handles_by_node_.emplace(file.node, file.handle);
    file.liveness_lock != 0 ? locked_.push_back(file.handle) : kernel_.count_open(file.node, file.flags, 1);
    if (file.liveness_lock == 0 && is_new_process) close(file);
  }
}

bool OpenFiles::make_room() {
  // Each test takes time in proportion to the open files, so a full table is not searched whole.
  constexpr size_t most_tests = 1024;
  sweep(2);
  for (size_t tests = std::min(most_tests, locked_.size()); tests > 0 && free_.empty(); --tests) sweep(1);
  return !free_.empty();
}

uint64_t OpenFiles::open(uint64_t node, uint32_t flags, const Caller& caller, uint64_t liveness_lock, uint64_t secret) {
  const uint64_t handle = ((secret | 1U) * most_files + free_.back()) % (uint64_t{1} << files::handle_bits);
  free_.pop_back();
  handles_by_node_.emplace(node, handle);
  liveness_lock != 0 ? locked_.push_back(handle) : kernel_.count_open(node, flags, 1);
  slot_of(handle) = {0, node, liveness_lock, 0, identity_of(caller), 0, 0, flags, caller.user};
  compiler_barrier();
  return slot_of(handle).handle = handle;
}

OpenFile* OpenFiles::find(uint64_t handle) const {
  if (CallerTable::has_handle(handle)) return callers_ != nullptr ? callers_->find(handle) : nullptr;
  return handle != 0 && slot_of(handle).handle == handle ? &slot_of(handle) : nullptr;
}

/// A request without a queue comes from the kernel, which has made its own checks.
int64_t OpenFiles::find_for(const Request& request, uint64_t handle, OpenFile*& file) {
  if (CallerTable::has_handle(handle)) {
    if (callers_ == nullptr || !callers_->is_open_to(request.caller->user)) return -EBADF;
  } else if (const int64_t refusal = request.id.queue != 0 ? check_holder(request, handle) : 0; refusal != 0) {
    return refusal;
  }
  file = find(handle);
  return file != nullptr ? 0 : -EBADF;
}

/// Challenges for whichever file is in the handle's slot, so a challenge does not reveal whether a guess was right.
int64_t OpenFiles::check_holder(const Request& request, uint64_t handle) {
  OpenFile& file = slot_of(handle);
  const Caller& caller = *request.caller;
  if (file.handle == 0 || file.liveness_lock == 0) return -EBADF;
  // A program that started under an earlier release locks one byte, and cannot answer a challenge.
  if (file.liveness_lock % files::liveness_lock_size != 0)
    return file.user == caller.user || caller.user == 0 ? 0 : -EBADF;
  const std::pair holder{handle, identity_of(caller)};
  if (file.opener == holder.second || holders_.contains(holder)) return 0;

  const uint64_t byte = file.liveness_lock + 1 + mix(0, request.id.queue) % (files::liveness_lock_size - 1);
  if (is_locked(byte)) return -static_cast<int64_t>(byte);
  if (close_if_abandoned(file) || file.wrong_guesses >= most_wrong_guesses) return -EBADF;
  // Any process can take a liveness lock, and so keep it after its owner has gone. Such a process must still guess the
  // handle, and gets only `most_wrong_guesses` tries.
  if (file.handle != handle) {
    ++file.wrong_guesses;
    return -EBADF;
  }
  if (holders_.size() == most_holders) holders_.clear();
  holders_.insert(holder);
  return 0;
}

template <class Condition>
void OpenFiles::unlock_where(Condition is_meant) {
  for (size_t index = table_->lock_count; index-- > 0;) {
    Held& held = table_->locks[index];
    if (!is_meant(held)) continue;
    if (&held != &locks().back()) {
      // Keep `node` at 0 during the copy, so that a kill leaves the half-copied lock on no file.
      Held last = locks().back();
      const uint64_t node = std::exchange(last.node, 0);
      held.node = 0;
      compiler_barrier();
      held = last;
      compiler_barrier();
      held.node = node;
      compiler_barrier();
    }
    --table_->lock_count;
  }
}

void OpenFiles::close(OpenFile& file) {
  const uint64_t handle = file.handle;
  unlock_where([&](const Held& held) { return held.handle == handle; });
  auto entry = handles_by_node_.find(file.node);
  while (entry->second != handle) ++entry;
  handles_by_node_.erase(entry);
  if (file.liveness_lock == 0) kernel_.count_open(file.node, file.flags, -1);
  free_.push_back(handle % most_files);
  file.handle = 0;
}

/// Also returns true if the kernel's lock test fails.
bool OpenFiles::is_locked(uint64_t byte) const {
  struct flock probe {};
  probe.l_type = F_WRLCK;
  probe.l_start = static_cast<off_t>(byte);
  probe.l_len = 1;
  return ::fcntl(liveness_directory_, F_OFD_GETLK, &probe) != 0 || probe.l_type != F_UNLCK;
}

bool OpenFiles::close_if_abandoned(OpenFile& file) {
  if (file.liveness_lock == 0 || is_locked(file.liveness_lock)) return false;
  close(file);
  return true;
}

bool OpenFiles::is_open(uint64_t node) {
  for (;;) {
    const auto entry = handles_by_node_.find(node);
    if (entry == handles_by_node_.end()) return callers_ != nullptr && callers_->holds(node);
    if (!close_if_abandoned(slot_of(entry->second))) return true;
  }
}

void OpenFiles::sweep(size_t count) {
  for (count = std::min(count, locked_.size()); count > 0; --count) {
    const uint64_t handle = locked_.front();
    locked_.pop_front();
    if (slot_of(handle).handle == handle && !close_if_abandoned(slot_of(handle))) locked_.push_back(handle);
  }
}

const OpenFiles::Held* OpenFiles::find_conflict(const Held& wanted) {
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
      if (held.family != Family::process || file.liveness_lock == 0 || !has_ended(held.pid)) return &*found;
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
  // As in the kernel, flock releases the old lock first, so two readers that both upgrade do not deadlock.
  if (own.family == Family::flock && !is_test) unlock_where(is_own);
  const Held* other = own.type == F_UNLCK ? nullptr : find_conflict(own);
  if (is_test && other == nullptr) wanted.type = F_UNLCK;
  if (is_test && other != nullptr) {
    const int64_t length = other->last == INT64_MAX ? 0 : other->last - other->start + 1;
    wanted = {other->start, length, 0, other->pid, other->type, SEEK_SET, other->family};
  }
  if (is_test || other != nullptr) return is_test ? 0 : -EAGAIN;

  // The owner's existing locks are merged with the new range if they have the same type, and trimmed otherwise.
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
  // If there is room, add the new ranges before removing the old ranges, so that a kill in between loses no lock.
  const size_t earlier_count = table_->lock_count;
  const bool has_room = earlier_count + after.size() <= most_locks;
  if (!has_room) unlock_where(touches);
  for (const Held& held : after) {
    table_->locks[table_->lock_count] = held;
    compiler_barrier();
    ++table_->lock_count;
  }
  if (has_room)
    unlock_where([&](const Held& held) { return &held < &table_->locks[0] + earlier_count && touches(held); });
  return 0;
}

void OpenFiles::unlock_process(uint64_t node, uint64_t owner) {
  unlock_where(
      [&](const Held& held) { return held.node == node && held.family == Family::process && held.owner == owner; });
}

}  // namespace weir::labfs
