#include "files.hpp"

#include <unistd.h>

#include "copies.hpp"
#include "guest/door/copies.hpp"
#include "move_lock.hpp"
#include "process.hpp"
#include "store_door.hpp"

namespace weir::intercept {

constinit detail::FileChunk detail::first_files{};
constinit std::array<std::atomic<detail::FileChunk*>, 1024> detail::later_files{};

namespace {

using State = File::State;

constinit File working_directory{};
constinit std::atomic<uint64_t> working_directory_slice{0};
constinit std::atomic<uint32_t> working_directory_change_count{0};
/// No entry at or above it is in use, which keeps closefrom from touching the whole table.
constinit std::atomic<unsigned> files_end{0};

/// A path that cannot be given room is cut short, which still places it under the right directories.
void store_path(File& file, std::string_view path, bool may_allocate = true) {
  if (path.size() > file.short_path.size() && file.long_path == nullptr && may_allocate) {
    file.long_path = reinterpret_cast<char*>(guest::allocate_pages(guest::PathText::max_size));
  }
  const bool is_long = path.size() > file.short_path.size() && file.long_path != nullptr;
  const size_t length = is_long ? path.size() : std::min(path.size(), file.short_path.size());
  std::memcpy(is_long ? file.long_path : file.short_path.data(), path.data(), length);
  file.path_length = static_cast<uint16_t>(length);
}

State state_of(const struct stat& status) {
  if (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)) return State::holds_data;
  return S_ISDIR(status.st_mode) ? State::directory : State::other;
}

void set_routes(const File& file, RouteKey route) {
  if (Routes* routes = file.routes.load(std::memory_order_relaxed)) {
    for (std::atomic<RouteKey>& each : *routes) each.store(route, std::memory_order_relaxed);
  }
}

void set_state(File& file, State from, State to) {
  if (file.state.compare_exchange_strong(from, to) && to == State::other) set_routes(file, route_free);
}

/// With no /proc an inherited file has no known path, so only a stack that governs everything applies to it.
std::string_view stand_in_path() {
  constexpr std::string_view path = "/?";
  static constinit std::atomic<bool> has_reported{false};
  if (!stacks.governs(path) && !has_reported.exchange(true))
    report_obstacle("with no /proc, the files that it inherits have no path");
  return path;
}

}  // namespace

int descriptors_end() { return static_cast<int>(files_end.load(std::memory_order_relaxed)); }

File* writable_entry(int descriptor) {
  const auto number = static_cast<unsigned>(descriptor);
  if (descriptor < 0 || number / files_per_chunk >= detail::later_files.size() || !is_governing() ||
      is_in_vfork_child()) {
    return nullptr;
  }
  for (unsigned end = files_end.load(std::memory_order_relaxed); end <= number;) {
    if (files_end.compare_exchange_weak(end, number + 1)) break;
  }
  if (file_entry(descriptor) == nullptr) {
    constexpr size_t size = sizeof(detail::FileChunk);
    detail::FileChunk* none = nullptr;
    auto* chunk = reinterpret_cast<detail::FileChunk*>(guest::allocate_pages(size));
    if (chunk != nullptr && !detail::later_files[number / files_per_chunk].compare_exchange_strong(none, chunk)) {
      guest::unmap_memory(chunk, size);
    }
  }
  File* file = file_entry(descriptor);
  if (file != nullptr && file->routes.load(std::memory_order_relaxed) == nullptr) {
    file->routes = &detail::chunk_of(number)->routes[number % files_per_chunk];
  }
  return file;
}

void File::reset(State new_state) {
  const Pin pin{this};
  if (token.load(std::memory_order_relaxed) != 0) store::release(token.exchange(0, std::memory_order_relaxed));
  copy_tag.store(0, std::memory_order_relaxed);
  open_number.store(0, std::memory_order_relaxed);
  is_listed = is_listing = false;
  is_verified.store(false, std::memory_order_relaxed);
  set_position(unknown_offset);
  path_hash.store(0, std::memory_order_relaxed);
  set_routes(*this, new_state == State::other ? route_free : route_unknown);
  state.store(new_state, std::memory_order_release);
}

void File::name_as_data(std::string_view its_path) {
  store_path(*this, its_path);
  path_hash.store(0, std::memory_order_relaxed);
  set_routes(*this, route_unknown);
  state.store(State::holds_data, std::memory_order_release);
}

void remember_file(int descriptor, std::string_view path, bool is_regular) {
  if (File* file = writable_entry(descriptor)) {
    store_path(*file, path);
    file->reset(guest::is_pseudo_file(path) ? State::other : (is_regular ? State::holds_data : State::named));
  }
}

int remember_other(int descriptor) {
  if (File* file = writable_entry(descriptor)) file->reset(State::other);
  return descriptor;
}

int remember_copy(int original, int copy) {
  const File* from = file_entry(original);
  const State state = from != nullptr ? from->state.load(std::memory_order_acquire) : State::unknown;
  if (original == copy) return copy;
  if (state < State::named) {
    forget_file(copy);
  } else if (File* to = writable_entry(copy)) {
    store_path(*to, from->path());
    to->reset(state);
    to->open_number = from->open_number.load();
    to->copy_tag = from->copy_tag.load();
  }
  store::note_duplicate(original, copy);
  return copy;
}

int forget_file(int descriptor) {
  File* file = file_entry(descriptor);
  if (file != nullptr && static_cast<unsigned>(descriptor) < files_end && !is_in_vfork_child())
    file->reset(State::unknown);
  return descriptor;
}

void forget_files(unsigned first, unsigned last) {
  if (is_in_vfork_child()) return;
  for (unsigned number = first; number <= last && number < files_end; ++number) forget_file(static_cast<int>(number));
}

bool read_descriptor_link(int descriptor, guest::PathText& path) {
  return guest::read_link(link_in_proc(descriptor).c_str(), path);
}

FileLookup::FileLookup(int descriptor) : descriptor_{descriptor}, file_{writable_entry(descriptor)} {
  State state = file_ != nullptr ? file_->state.load(std::memory_order_acquire) : State::being_found;
  if (state >= State::named) return;
  if (state != State::unknown || !file_->state.compare_exchange_strong(state, State::being_found)) {
    file_ = &temporary_;
    temporary_.long_path = nullptr;
    temporary_.is_verified = false;
    temporary_.state = State::being_found;
  }
  find(*file_);
}

[[gnu::noinline]] void FileLookup::find(File& file) const {
  struct stat status {};
  file.path_length = 0;
  file.copy_tag = 0;
  // A descriptor that is not open stays unknown: something unseen may open it.
  State state = descriptor_ >= 0 && guest::status_of(descriptor_, status) ? state_of(status) : State::unknown;
  if (const std::string_view mount = state == State::directory ? store::mount_of(descriptor_) : ""; !mount.empty()) {
    store_path(file, mount, &file != &temporary_);
    state = State::holds_data;
  } else if (state == State::holds_data || state == State::directory) {
    guest::PathText path;
    if (!read_descriptor_link(descriptor_, path)) path << stand_in_path();
    if (status.st_nlink == 0) guest::remove_deleted_mark(path);
    const std::string_view source = state == State::holds_data ? source_of_copy(path.view()) : "";
    const bool is_copy = !source.empty() && (system_call(SYS_fcntl, descriptor_, F_GETFL) & O_ACCMODE) == O_RDONLY;
    store_path(file, is_copy ? source : path.view(), &file != &temporary_);
    if (is_copy) {
      file.open_number = count_opened_copy();
      file.copy_tag = guest::tag_at(descriptor_);
    }
    if (guest::is_pseudo_file(path.view())) state = State::other;
  }
  set_state(file, State::being_found, state);
}

bool FileLookup::holds_data() {
  if (file_->state == State::named) {
    // Being seekable rules out pipes, sockets and terminals, at a third of the price of fstat.
    const bool is_plain =
        !is_within(file_->path(), "/dev") && (is_confined() || system_call(SYS_lseek, descriptor_, 0, SEEK_CUR) >= 0);
    struct stat status {};
    if (is_plain || guest::status_of(descriptor_, status)) {
      set_state(*file_, State::named, is_plain ? State::holds_data : state_of(status));
    }
  }
  return file_->state == State::holds_data;
}

bool FileLookup::verify(struct stat& status) {
  if (!store::mount_of(descriptor_).empty()) return false;
  if (guest::status_of(descriptor_, status) && state_of(status) == State::holds_data) return true;
  if (file_->state == State::holds_data) file_->reset(State::unknown);
  return false;
}

bool FileLookup::verify() {
  if (file_->is_verified && system_call(SYS_lseek, descriptor_, 0, SEEK_CUR) >= 0) return true;
  struct stat status {};
  return file_->is_verified = verify(status);
}

void FileLookup::set_route(Op op, RouteKey route) {
  Routes* routes = file_->routes.load(std::memory_order_relaxed);
  // Each read of a copy must ask whether that is still current.
  if (routes == nullptr || copy_tag() != 0) return;
  std::atomic<RouteKey>& kept = (*routes)[static_cast<size_t>(op)];
  if (kept.load(std::memory_order_relaxed) != route && file_->state == State::holds_data) {
    kept.store(route, std::memory_order_relaxed);
  }
}

/// The C library can change directory without a wrapper, and others can rename it. So the path is cached for one time
/// slice only.
bool append_working_directory(guest::PathText& path, uint64_t time_slice) {
  if (store::append_working_directory(path)) return true;
  const bool may_use_table = !is_in_vfork_child();
  State state = working_directory.state.load(std::memory_order_acquire);
  if (may_use_table && state == State::directory && (is_confined() || working_directory_slice == time_slice)) {
    path << working_directory.path();
    return true;
  }
  const bool keeps = may_use_table && state != State::being_found &&
                     working_directory.state.compare_exchange_strong(state, State::being_found);
  const long size = system_call(SYS_getcwd, path.data(), guest::PathText::max_size);
  path.resize(size > 0 ? static_cast<size_t>(size) - 1 : 0);
  const bool has_path = path.view().starts_with('/');
  if (keeps) {
    store_path(working_directory, path.view());
    working_directory_slice = time_slice;
    set_state(working_directory, State::being_found, has_path ? State::directory : State::unknown);
  }
  return has_path;
}

void forget_working_directory() {
  if (is_in_vfork_child()) return;
  working_directory.reset(State::unknown);
  ++working_directory_change_count;
}

uint32_t working_directory_changes() { return working_directory_change_count.load(std::memory_order_relaxed); }

[[gnu::noinline]] void refresh_working_directory() {
  guest::PathText path;
  forget_working_directory();
  append_working_directory(path, 0);
}

}  // namespace weir::intercept
