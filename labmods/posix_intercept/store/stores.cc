// Which stores a process has, and which of its descriptors are theirs.
#include <sys/sysmacros.h>

#include <weir/stack_environment.hpp>

#include "calls.hpp"
#include "guest/attach/control_call.hpp"
#include "labmods/posix_intercept/files.hpp"
#include "labmods/posix_intercept/process.hpp"

// The linker gathers the door's functions between these.
extern "C" [[gnu::visibility("hidden")]] const weir::intercept::store::Served __start_weir_served[];
extern "C" [[gnu::visibility("hidden")]] const weir::intercept::store::Served __stop_weir_served[];

namespace weir::intercept::store {
namespace {

/// The token of a descriptor that is known to be the kernel's own.
constexpr uint64_t foreign = 1;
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

uint64_t find_token(int descriptor) {
  struct stat status {};
  if (!guest::status_of(descriptor, status)) return 0;
  for (size_t index = 0; index < count && S_ISDIR(status.st_mode); ++index) {
    if (status.st_ino != table[index].liveness_inode || status.st_dev != table[index].liveness_device) continue;
    const auto offset = static_cast<uint64_t>(system_call(SYS_lseek, descriptor, 0, SEEK_CUR));
    if (offset >> files::handle_bits == table[index].tag && offset > foreign) {
      return (index + 1) << files::handle_bits | offset % (uint64_t{1} << files::handle_bits);
    }
  }
  return foreign;
}

/// After the interposer has attached, or has found that it need not.
[[gnu::constructor(102)]] void decide() { is_decided = true; }

}  // namespace

dev_t Store::device() const { return makedev(device_major, static_cast<unsigned>(tag)); }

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
  find_working_directory();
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
  File* entry = writable_entry(descriptor);
  uint64_t token = entry != nullptr ? entry->token.load(std::memory_order_relaxed) : 0;
  if (token == 0) {
    token = find_token(descriptor);
    if (entry != nullptr) entry->token.store(token, std::memory_order_relaxed);
  }
  if (token <= foreign) return {};
  return {&table[(token >> files::handle_bits) - 1], token % (uint64_t{1} << files::handle_bits), descriptor};
}

void note_opened(Opened file) {
  const auto number = static_cast<uint64_t>(file.store - table.data()) + 1;
  if (File* entry = writable_entry(forget_file(file.descriptor)))
    entry->token = number << files::handle_bits | file.handle;
}

void note_path(int descriptor, std::string_view path) {
  File* entry = writable_entry(descriptor);
  if (entry == nullptr) return;
  const uint64_t token = entry->token.load(std::memory_order_relaxed);
  remember_file(descriptor, path, true);
  entry->token.store(token, std::memory_order_relaxed);
}

bool keeps_opened(int descriptor, std::string_view path) {
  const File* entry = is_open() ? writable_entry(descriptor) : nullptr;
  if (entry == nullptr || entry->token.load(std::memory_order_relaxed) <= foreign) return false;
  // The store itself has said what the path is.
  if (entry->state == File::State::holds_data) return true;
  if (mount_of(path).empty()) return false;
  note_path(descriptor, path);
  return true;
}

uint32_t creation_mask() { return mask.load(std::memory_order_relaxed); }

void note_creation_mask(mode_t new_mask) {
  if (!is_in_vfork_child()) mask = new_mask & ACCESSPERMS;
}

}  // namespace weir::intercept::store
