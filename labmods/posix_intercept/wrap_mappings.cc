// Calls on mappings. No door sees a page fault, so a large mapping of a limited file gets a warning.
#include "wrap_mappings.hpp"

#include <sys/mman.h>

#include "copies.hpp"
#include "exact.hpp"
#include "files.hpp"
#include "guest/attach/control_call.hpp"
#include "mapped_copies.hpp"
#include "pointers.hpp"
#include "process.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

constexpr Bytes large_mapping = 32_MiB;

constinit std::atomic<bool> has_warned{false};

/// The link to a stack that limits `path`, or null.
const guest::Link* limiting_link(std::string_view path) {
  const guest::Link* link = nullptr;
  std::array<guest::MappedStack*, guest::max_stacks_of_a_file> found{};
  for (guest::MappedStack* stack : std::span{found}.first(stacks.find(path, found))) {
    if (link == nullptr && stack->shape->has_limits) link = stack->link;
    stack->release();
  }
  return link;
}

[[gnu::noinline]] void warn_of_mapping(int descriptor) {
  struct stat status {};
  if (has_warned || is_confined() || runtimes.any(&guest::Link::is_watched) || !guest::status_of(descriptor, status) ||
      static_cast<uint64_t>(status.st_size) < large_mapping.count) {
    return;
  }
  const FileLookup file{descriptor};
  // What is installed there is a part of some program, as Java's modules are.
  if (file.path().empty() || is_within(file.path(), "/usr")) return;
  const guest::Link* link = limiting_link(file.path());
  if (link == nullptr || has_warned.exchange(true) || !guest::report_ungoverned(*link, "mapped files", file.path()))
    return;
  guest::MessageText message;
  message << "warning: no limit holds what moves through the mapped file ";
  guest::say((message.append_escaped(file.path()) << "; `weir run --limit RATE --pace` charges such bytes").view());
}

/// The mapping's protection does not matter, since mprotect can raise that to what the descriptor allows.
[[gnu::noinline]] bool may_share(int descriptor) {
  const long flags = system_call(SYS_fcntl, descriptor, F_GETFL);
  return !guest::is_open_for(flags, false) || call_implied(Op::open, opened(descriptor).with(O_RDWR),
                                                           [](const guest::Location& /*location*/) { return 0L; }) == 0;
}

/// Page faults over a network are slow, so a cache may want to read ahead. Returns whether a copy is to be mapped.
[[gnu::noinline]] bool tell_cache_of_mapping(int descriptor) {
  if (move_if_stale(descriptor) != 0) return copy_tag_of(descriptor) != sourceless;
  OwnDoor{}.ask({.path = FileLookup{descriptor}.path(),
                 .op = Op::read,
                 .flags = call_flag::is_implied | call_flag::on_descriptor,
                 .copy = {.maps = true}});
  return false;
}

template <class Result>
Result after_change(Result result, const void* address, size_t size) {
  forget_pages(address, size);
  return result;
}

}  // namespace

WEIR_WRAP(void*, mmap64, void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  return govern_mmap(address, size, protection, flags, descriptor, offset);
}
WEIR_ALIAS(mmap, mmap64);
WEIR_WRAP(int, munmap, void* address, size_t size) { return govern_munmap(address, size); }

// Private mappings are left out: loaders, linkers and git make large ones, and touch little of them.
void* govern_mmap(void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  const bool is_shared_file = (flags & MAP_ANONYMOUS) == 0 && (flags & MAP_TYPE) != MAP_PRIVATE;
  if (is_shared_file && needs(Needs::exact_paths) && !may_share(descriptor)) return MAP_FAILED;
  const bool is_copy = (flags & MAP_ANONYMOUS) == 0 && needs(Needs::copies) && tell_cache_of_mapping(descriptor);
  void* mapping = next_mmap64(address, size, protection, flags, descriptor, offset);
  if (is_copy && is_shared_file && mapping != MAP_FAILED && !remember_mapped_copy(descriptor) &&
      move_to_source(descriptor) == 0) {
    mapping = next_mmap64(mapping, size, protection, (flags & ~MAP_FIXED_NOREPLACE) | MAP_FIXED, descriptor, offset);
  }
  if ((flags & MAP_FIXED) != 0) forget_pages(address, size);
  if (is_shared_file && !is_copy && size >= large_mapping.count && mapping != MAP_FAILED && is_governing())
    warn_of_mapping(descriptor);
  return mapping;
}

int govern_munmap(void* address, size_t size) {
  const Pin pin = pin_mappings();
  return after_change(next_munmap(address, size), address, size);
}
WEIR_WRAP(int, mprotect, void* address, size_t size, int protection) {
  return after_change(next_mprotect(address, size, protection), address, size);
}
WEIR_WRAP(int, pkey_mprotect, void* address, size_t size, int protection, int key) {
  return after_change(next_pkey_mprotect(address, size, protection, key), address, size);
}
WEIR_WRAP(void*, mremap, void* address, size_t size, size_t new_size, int flags, void* new_address) {
  const Pin pin = pin_mappings();
  return after_change(next_mremap(address, size, new_size, flags, new_address), address, size);
}

// None of these is told how much goes.
WEIR_WRAP(int, shmdt, const void* address) { return govern_shmdt(address); }
int govern_shmdt(const void* address) { return after_change(next_shmdt(address), nullptr, SIZE_MAX); }
WEIR_WRAP(int, brk, void* end) { return after_change(next_brk(end), nullptr, SIZE_MAX); }
WEIR_WRAP(void*, sbrk, intptr_t growth) {
  return growth < 0 ? after_change(next_sbrk(growth), nullptr, SIZE_MAX) : next_sbrk(growth);
}

}  // namespace weir::intercept
