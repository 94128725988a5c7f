#include "copies.hpp"

#include <unistd.h>

#include "exact.hpp"
#include "guest/door/copies.hpp"
#include "mapped_copies.hpp"
#include "move_lock.hpp"

namespace weir::intercept {
namespace {

constinit std::atomic<uint32_t> opened_copies{0};

uint32_t coarse_tick() { return static_cast<uint32_t>(coarse_time() / 1us); }

void replace(int descriptor, int source) {
  const bool closes_on_exec = (system_call(SYS_fcntl, descriptor, F_GETFD) & FD_CLOEXEC) != 0;
  guest::uninterrupted(SYS_dup3, source, descriptor, closes_on_exec ? O_CLOEXEC : 0);
}

template <class Visit>
void each_copy(Visit visit) {
  for (int descriptor = 0; opened_copies > 0 && !is_in_vfork_child() && descriptor < descriptors_end(); ++descriptor) {
    File* file = file_entry(descriptor);
    if (file != nullptr && file->copy_tag != 0) visit(descriptor, *file);
  }
}

[[gnu::noinline]] CopyState ask_about(int descriptor) {
  const FileLookup file{descriptor};
  return OwnDoor{}.ask(guest::question_about_copy(file.path(), descriptor, file.copy_tag())).state.copy;
}

/// The entry's tag is cleared last. So a thread that finds none has nothing to wait for, and no close of Weir's can
/// still release a lock that it takes.
int move_exclusively(int descriptor, File* file, guest::CopyInUse copy, uint64_t tag) {
  const long flags = system_call(SYS_fcntl, descriptor, F_GETFL);
  if (flags < 0 || system_call(SYS_newfstatat, descriptor, "", &copy.status, AT_EMPTY_PATH) != 0) return EBADF;
  copy.is_damaged = tag_of_copy(copy.status) != tag;
  const bool is_listing = file != nullptr && file->is_listing;
  const uint32_t open_number = file != nullptr ? file->open_number.load() : 0;
  // A slow source may have outlasted another thread's wait.
  const auto is_same = [&](const File& each) { return each.open_number == open_number && each.copy_tag == tag; };
  guest::ScopedDescriptor source = guest::open_source(copy, static_cast<int>(flags) | (is_listing ? O_DIRECTORY : 0));
  if (file != nullptr && !is_same(*file)) return 0;
  if (file != nullptr && source.error() == ESTALE) file->copy_tag = sourceless;
  if (!source) return source.error();
  if (!is_listing) system_call(SYS_lseek, source.get(), system_call(SYS_lseek, descriptor, 0, SEEK_CUR), SEEK_SET);
  replace(descriptor, source.get());
  each_copy([&](int other, const File& each) {
    if (other != descriptor && is_same(each)) replace(other, source.get());
  });
  system_call(SYS_close, source.release());
  each_copy([&](int /*other*/, File& each) {
    if (is_same(each)) each.copy_tag = 0;
  });
  return 0;
}

[[gnu::noinline]] int move(int descriptor, bool is_changed_here, Move::Need need) {
  const FileLookup lookup{descriptor};
  File* file = lookup.entry();
  if (lookup.copy_tag() == 0) return 0;
  const uint32_t open_number = file != nullptr ? file->open_number.load() : 0;
  guest::FixedText<1024> path;
  uint64_t tag = 0;
  {
    const Move exclusion{move_lock_of(open_number), need};
    if (!exclusion) return EBUSY;
    tag = lookup.copy_tag();
    // Another thread may have moved or closed it meanwhile.
    if (tag == 0 || (file != nullptr && file->open_number != open_number)) return 0;
    if (tag == sourceless) return ESTALE;
    const guest::CopyInUse copy{(path << lookup.path()).c_str(), {}, descriptor, is_changed_here};
    if (const int error = move_exclusively(descriptor, file, copy, tag); error != ESTALE) return error;
  }
  OwnDoor{}.ask(guest::report_of_lost_source(path.view(), descriptor, tag));
  return ESTALE;
}

}  // namespace

uint64_t copy_tag_of(int descriptor) {
  const File* file = file_entry(descriptor);
  if (file != nullptr && file->state >= File::State::named && !is_in_vfork_child()) return file->copy_tag;
  return descriptor >= 0 && !is_confined() && needs(Needs::copies) ? FileLookup{descriptor}.copy_tag() : 0;
}

uint32_t count_opened_copy() { return ++opened_copies; }

void remember_opened_copy(int descriptor, uint64_t tag, bool is_listing) {
  File* file = writable_entry(descriptor);
  if (file == nullptr) return;
  file->open_number = count_opened_copy();
  file->is_listing = is_listing;
  file->opened_at = coarse_tick();
  file->copy_tag = tag;
}

bool is_just_opened(const File* file) { return file != nullptr && file->opened_at == coarse_tick(); }

int move_to_source(int descriptor, bool is_changed_here) {
  return move(descriptor, is_changed_here, Move::Need::required);
}

int move_unless_current(int descriptor, const CopyState& state) {
  return state.is_current ? EBUSY : move_to_source(descriptor, state.is_changed_here);
}

int move_if_stale(int descriptor) {
  return copy_tag_of(descriptor) != 0 ? move_unless_current(descriptor, ask_about(descriptor)) : 0;
}

void move_copies_of(std::string_view path, bool with_tree) {
  if (path.empty()) return;
  each_copy([&](int descriptor, const File& file) {
    if (!(with_tree ? is_within(file.path(), path) : file.path() == path)) return;
    move_to_source(descriptor, ask_about(descriptor).is_changed_here);
  });
  move_mappings_of(path, with_tree);
}

void move_before_copy_in_kernel(int from, int to) {
  if (move_if_stale(from) == EBUSY && stacks.governs(FileLookup{to}.path()) &&
      guest::are_on_different_devices(link_in_proc(from).c_str(), link_in_proc(to).c_str())) {
    move_to_source(from);
  }
}

void move_all_copies() { move_copies_of("/", true); }

ssize_t carrying_position(int descriptor, const File* file, FunctionRef<ssize_t()> call) {
  if (file == nullptr || file->copy_tag == 0 || is_confined()) return call();
  const uint32_t open_number = file->open_number;
  const long start = system_call(SYS_lseek, descriptor, 0, SEEK_CUR);
  const ssize_t result = call();
  const Pin pin{file};
  if (result > 0 && file->copy_tag == 0 && file->open_number == open_number)
    system_call(SYS_lseek, descriptor, start + result, SEEK_SET);
  return result;
}

void move_copies_before_fork() {
  if (!is_governing() || is_confined() || is_in_vfork_child()) return;
  // An inherited copy is not in the table until it has been looked at.
  copy_tag_of(STDIN_FILENO);
  each_copy([](int descriptor, const File& file) {
    if (!file.is_listing) move(descriptor, false, Move::Need::optional);
  });
}

void move_copies_before_exec() {
  each_copy([](int descriptor, const File& /*file*/) {
    const bool is_kept = (system_call(SYS_fcntl, descriptor, F_GETFD) & FD_CLOEXEC) == 0;
    if (is_kept && descriptor != STDIN_FILENO) move_to_source(descriptor);
  });
}

bool find_source_behind(const char* link, guest::PathText& source) {
  const size_t size = guest::read_link(link, source) ? source_of_copy(source.view()).size() : 0;
  std::memmove(source.data(), source.view().end() - size, size);
  source.resize(size);
  // The copy may have been evicted.
  guest::remove_deleted_mark(source);
  return size > 0;
}

}  // namespace weir::intercept
