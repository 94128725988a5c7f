// Which stores a process has, and which of its descriptors are theirs.
#include <sys/sysmacros.h>

#include <weir/stack_environment.hpp>

#include "calls.hpp"
#include "guest/attach/control_call.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/process.hpp"
#include "own_files.hpp"
#include "store_client.hpp"

// The linker gathers the door's functions between these.
extern "C" [[gnu::visibility("hidden")]] const weir::intercept::store::Served __start_weir_served[];
extern "C" [[gnu::visibility("hidden")]] const weir::intercept::store::Served __stop_weir_served[];

namespace weir::intercept::store {
namespace {

constexpr uint64_t tag_mask = 0x3fff;
/// One that Linux keeps for experiments.
constexpr unsigned device_major = 240;

constinit std::array<Store, max_stacks> table{};
WEIR_USED_AT_START constinit size_t count = 0;
WEIR_USED_AT_START constinit std::atomic<bool> is_decided{false};
constinit std::atomic<uint32_t> mask{0};

void add(guest::MappedStack& stack) {
  if (!stack.shape->holds_files || count == table.size()) return;
  const guest::ScopedDescriptor liveness_directory = guest::open_segment(*stack.link, liveness_directory_name, false);
  struct stat status {};
  if (!liveness_directory || !guest::status_of(liveness_directory.get(), status)) {
    return runtimes.warn_of_loss(*stack.link, "the files of one of its stacks cannot be reached");
  }
  ++stack.users;
  Store& store = table[count++];
  store.stack = &stack;
  store.path = stack.path();
  store.link = stack.link;
  store.tag = uint64_t(stack.shape->id) >> 1U & tag_mask;
  store.liveness_device = status.st_dev;
  store.liveness_inode = status.st_ino;
}

bool is_privileged(const Store& store) { return process_caller.user == 0 || process_caller.user == store.link->owner; }

uint32_t vfs_device_of(const Store& store) {
  return store.stack.load(std::memory_order_acquire)->header().vfs_device.load(std::memory_order_relaxed);
}

/// The mount may lie in another namespace, or refuse this user. Only the second takes a request to find out.
[[gnu::noinline]] void check_mount(Store& store, uint32_t device) {
  guest::PathText path;
  struct stat status {};
  const auto freshness = is_privileged(store) ? guest::Freshness::cached : guest::Freshness::current_size;
  const bool is_usable = device != 0 && guest::status_at(AT_FDCWD, (path << store.path).c_str(), status, freshness) &&
                         status.st_dev == device && status.st_ino == files::root;
  store.usable_device = is_usable ? device : 0;
  store.checked_device = device;
}

[[gnu::noinline]] Token find_token(int descriptor, uint64_t& node) {
  struct stat status {};
  if (!guest::status_of(descriptor, status)) return {};
  for (uint32_t index = 0; index < count; ++index) {
    Store& store = table[index];
    if (status.st_dev == vfs_device_of(store)) {
      node = status.st_ino;
      Token token{Token::Kind::kernel, index};
      token.is_readable = guest::is_open_for(system_call(SYS_fcntl, descriptor, F_GETFL), true);
      return token;
    }
    if (status.st_ino != store.liveness_inode || status.st_dev != store.liveness_device) continue;
    const auto offset = static_cast<uint64_t>(system_call(SYS_lseek, descriptor, 0, SEEK_CUR));
    const uint64_t handle = offset % (uint64_t{1} << files::handle_bits);
    if (offset >> files::handle_bits == store.tag && handle != 0) return Token{Token::Kind::handle, index, handle};
  }
  return Token{Token::Kind::foreign};
}

/// After the interposer has attached, or has found that it need not.
[[gnu::constructor(102)]] void decide() { is_decided = true; }

}  // namespace

constinit std::atomic<bool> opens_through_kernel{false};

dev_t Store::device() {
  const dev_t mounted = kernel_device(*this);
  return mounted != 0 ? mounted : makedev(device_major, static_cast<unsigned>(tag));
}

dev_t kernel_device(Store& store) {
  const uint32_t device = vfs_device_of(store);
  if (device != store.checked_device.load(std::memory_order_acquire)) check_mount(store, device);
  return store.usable_device.load(std::memory_order_relaxed);
}

guest::ScopedDescriptor open_part(Store& store, SegmentName::Part part) {
  const guest::MappedStack& stack = current_stack(store);
  return guest::open_segment(*store.link, SegmentName{stack.shape->id, part}.text(), part == SegmentName::Part::table,
                             stack.names);
}

const guest::MappedCache* cache_of(Store& store) {
  const guest::MappedCache* cache = store.cache.live();
  if (cache == nullptr) [[unlikely]] {
    if (is_confined() || is_in_vfork_child()) return nullptr;
    cache = store.cache.attach(current_stack(store).header(), is_privileged(store),
                               [&](SegmentName::Part part) { return open_part(store, part); });
  }
  return cache != nullptr && (is_privileged(store) || cache->header().is_for_all_allowed) ? cache : nullptr;
}

void say_that_fuse_is_needed(Store& store, std::string_view what) {
  if (store.has_said_that_fuse_is_needed.exchange(true)) return;
  guest::MessageText message;
  (message << what << " under ").append_escaped(store.path);
  guest::say((message
              << " needs FUSE, and this program has no mount of that store; `weir doctor` says whether FUSE can be had")
                 .view());
}

std::span<Store> stores() { return {table.data(), count}; }

Store* store_at(std::string_view mount_point) {
  const auto found =
      std::ranges::find(stores(), mount_point.data(), [](const Store& store) { return store.path.data(); });
  return found != stores().end() ? &*found : nullptr;
}

void open_door() {
  stacks.for_each([](guest::MappedStack& stack) { add(stack); });
  if (count == 0) return;
  mask = static_cast<uint32_t>(system_call(SYS_umask, 077));
  system_call(SYS_umask, mask.load());
}

bool is_open() { return count > 0; }

void* function_beneath(const char* name, bool& is_final) {
  is_final = is_decided;
  for (const Served* each = __start_weir_served; is_open() && each != __stop_weir_served; ++each) {
    if (std::strcmp(each->name, name) == 0) return each->function;
  }
  return next_symbol(name);
}

std::string_view mount_of(std::string_view path) {
  std::string_view longest;
  for (const Store& store : stores()) {
    if (store.path.size() >= longest.size() && is_within(path, store.path)) longest = store.path;
  }
  return longest;
}

std::string_view mount_of(int descriptor) {
  const Opened file = is_open() ? opened_as(descriptor) : Opened{};
  return file ? file.store->path : "";
}

Opened opened_as(int descriptor) {
  if (descriptor < 0) return {};
  const File* known = this_thread.may_be_vfork_child && is_in_vfork_child() ? nullptr : file_entry(descriptor);
  Token token = known != nullptr ? token_in(*known) : Token{};
  uint64_t node = token.kind >= Token::Kind::kernel ? known->node.load(std::memory_order_relaxed) : 0;
  if (token.kind == Token::Kind::unknown) [[unlikely]] {
    token = find_token(descriptor, node);
    if (File* entry = writable_entry(descriptor)) {
      entry->node.store(node, std::memory_order_relaxed);
      entry->token.store(token.bits(), std::memory_order_release);
    }
  }
  if (token.kind < Token::Kind::kernel) return {};
  OpenFile* own = token.kind == Token::Kind::own ? &own_file(token.number) : nullptr;
  return {&table[token.store], own != nullptr ? own->handle : token.number, descriptor, node, token, own};
}

bool note_opened(int descriptor, const Store& store, Token token, uint64_t node) {
  File* entry = writable_entry(descriptor);
  if (entry == nullptr) return false;
  entry->reset(File::State::unknown);
  token.store = static_cast<uint64_t>(&store - table.data());
  entry->node.store(node, std::memory_order_relaxed);
  entry->token.store(token.bits(), std::memory_order_release);
  return true;
}

void note_path(int descriptor, std::string_view path) {
  if (File* entry = writable_entry(descriptor)) entry->name_as_data(path);
}

bool keeps_opened(int descriptor, std::string_view path) {
  const File* entry = is_open() ? writable_entry(descriptor) : nullptr;
  if (entry == nullptr || !token_in(*entry).is_placeholder()) return false;
  // The store itself may have said what the path is.
  if (entry->state != File::State::holds_data)
    note_path(descriptor, mount_of(path).empty() ? table[token_in(*entry).store].path : path);
  return true;
}

MoveLock& move_lock_of(Token token) {
  // Neighbours get locks in different cache lines.
  return intercept::move_lock_of(static_cast<uint32_t>(token.number) * 17);
}

MoveLock* move_lock_of_placeholder(int descriptor) {
  const File* entry = is_open() ? file_entry(descriptor) : nullptr;
  return entry != nullptr && token_in(*entry).is_placeholder() ? &move_lock_of(token_in(*entry)) : nullptr;
}

void release(uint64_t token) {
  if (Token::from(token).kind == Token::Kind::own) drop_descriptor_of_own_file(Token::from(token).number);
}

void note_duplicate(int original, int copy) {
  File* from = is_open() ? writable_entry(original) : nullptr;
  Token token = from != nullptr ? token_in(*from) : Token{};
  File* to = token.is_placeholder() ? writable_entry(copy) : nullptr;
  if (to == nullptr) return;
  if (token.kind == Token::Kind::own) add_descriptor_of_own_file(token.number);
  token.has_duplicates = 1;
  to->node = from->node.load();
  to->token = from->token = token.bits();
}

void after_fork_in_child() {
  if (!is_open()) return;
  // Another thread has opened these while the fork was under way.
  for (int descriptor = 0; descriptor < descriptors_end(); ++descriptor) {
    File* entry = file_entry(descriptor);
    if (entry != nullptr && token_in(*entry).kind == Token::Kind::own) entry->token = 0;
  }
  forget_own_files();
  for (Store& store : stores()) store.cache.after_fork_in_child();
}

void after_change_of_user() {
  for (Store& store : stores()) store.checked_device = UINT32_MAX;
}

uint32_t creation_mask() { return mask.load(std::memory_order_relaxed); }

void note_creation_mask(mode_t new_mask) {
  if (!is_in_vfork_child()) mask = new_mask & ACCESSPERMS;
}

}  // namespace weir::intercept::store
