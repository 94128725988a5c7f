#include "changes.hpp"

#include <sys/resource.h>
#include <sys/uio.h>

#include <cstdio>
#include <weir/call.hpp>
#include <weir/copy_source.hpp>

#include "mappers.hpp"

namespace weir::labmods::caching {
namespace {

/// A writer is one word: 22 bits of its inode's hash, 20 for its descriptor, and 22 for its process.
struct Writer {
  static constexpr uint32_t descriptor_mask = (1U << 20U) - 1;
  static constexpr uint32_t for_process = Changes::while_alive & descriptor_mask;
  static constexpr uint32_t for_group = Changes::while_group_maps & descriptor_mask;

  /// With a hash of 0, it stands for every inode whose writers lie in the same bucket.
  static uint64_t word_for(uint64_t hash, uint32_t process, int descriptor) {
    const uint32_t bits = descriptor < 0 ? descriptor & descriptor_mask : std::min<uint32_t>(descriptor, for_group - 1);
    return hash >> 42U << 42U | uint64_t{bits} << 22U | process;
  }
  [[nodiscard]] bool is_for(uint64_t hash) const {
    return word != 0 && (word >> 42U == hash >> 42U || word >> 42U == 0);
  }
  [[nodiscard]] uint32_t descriptor() const { return word >> 22U & descriptor_mask; }
  [[nodiscard]] uint32_t process() const { return word & ((1U << 22U) - 1); }
  [[nodiscard]] bool is_for_life() const { return descriptor() >= for_group; }
  [[nodiscard]] uint64_t for_every_inode() const { return word << 22U >> 22U; }

  bool is_alive(Kernel& kernel) const {
    return kernel.call(SYS_kill, descriptor() == for_group ? -long{process()} : long{process()}, 0) != -ESRCH;
  }
  bool has_open(Kernel& kernel, uint64_t inode) const {
    Text link{"/proc/"};
    link << process() << "/fd/" << descriptor();
    // The link's own mode says whether the descriptor is open for writing.
    struct stat status {};
    return kernel.call(SYS_newfstatat, AT_FDCWD, link.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           (status.st_mode & S_IWUSR) != 0 && kernel.call(SYS_newfstatat, AT_FDCWD, link.c_str(), &status, 0) == 0 &&
           status.st_ino == inode;
  }

  uint64_t word;
};

constexpr size_t writers_for_a_hash = 8;

std::span<std::atomic<uint64_t>> writers_near(Header& header, uint64_t hash) {
  return {&header.writers[hash % header.writers.size() / writers_for_a_hash * writers_for_a_hash], writers_for_a_hash};
}

}  // namespace

std::atomic<CoarseTime>& Changes::time_of(Scope scope, uint64_t hash) const {
  return header_.changes[mix(hash, static_cast<uint64_t>(scope)) % header_.changes.size()];
}

void Changes::raise(std::atomic<CoarseTime>& time, Instant until) const {
  for (std::atomic<CoarseTime>* each : {&header_.last_change, &time}) {
    for (CoarseTime seen = *each; seen < coarse(until) && !each->compare_exchange_weak(seen, coarse(until));) continue;
  }
  ++header_.change_count;
}

/// Some file systems keep whole seconds and no ctime, so lstat alone may not show a change.
void Changes::spoil(std::string_view path) const {
  const Found found = index_.find(index_.key_of(path));
  if (found && !found.entry->is_spoiled) found.entry->is_spoiled = true;
}

void Changes::note_name(std::string_view path, Instant until) const {
  raise(time_of(Scope::name, hash_of(path)), until);
  spoil(path);
}

void Changes::note_contents(std::string_view directory, Instant until) const {
  raise(time_of(Scope::contents, hash_of(directory)), until);
  spoil(directory);
}

void Changes::note_tree(std::string_view path, Instant until) const {
  raise(header_.tree_changes[hash_of(path) % header_.tree_changes.size()], until);
}

void Changes::note_companions(std::string_view path, Instant until) const {
  raise(time_of(Scope::companions, hash_of(path)), until);
}

void Changes::note_inode(uint64_t inode, Instant until) const { raise(time_of(Scope::inode, inode), until); }

CoarseTime Changes::last_change(std::string_view path, const Attributes& attributes) const {
  const uint64_t own = hash_of(path);
  CoarseTime last = std::max(time_of(Scope::name, own).load(), header_.unknown_change.load());
  const auto include = [&](CoarseTime time) { last = std::max(last, time); };
  if (const size_t end = path.find_last_of("-/"); end != std::string_view::npos && path[end] == '-')
    include(time_of(Scope::companions, hash_of({path.data(), end})));
  if (attributes.error == 0) include(time_of(Scope::inode, attributes.inode));
  if (S_ISDIR(attributes.mode)) include(time_of(Scope::contents, own));
  for (std::string_view prefix = path; !prefix.empty(); prefix = parent_of(prefix)) {
    const uint64_t hash = hash_of(prefix);
    include(header_.tree_changes[hash % header_.tree_changes.size()]);
    // Above a missing name, a file or a link may appear.
    if (attributes.error != 0) include(time_of(Scope::name, hash));
  }
  return last;
}

void Changes::add_writer(uint64_t inode, uint32_t process, int descriptor) const {
  const uint64_t hash = mix(0, inode);
  const uint64_t word = Writer::word_for(hash, process, descriptor);
  const auto near = writers_near(header_, hash);
  const uint64_t wider = Writer{word}.for_every_inode();
  if (std::ranges::any_of(near, [&](uint64_t each) { return each == word || each == wider; })) return;
  const auto replace = [&](uint64_t replacement, auto may_go) {
    for (size_t step = 0; step < near.size(); ++step) {
      std::atomic<uint64_t>& place = near[(mix(0, word) + step) % near.size()];
      if (Writer seen{place}; may_go(seen) && place.compare_exchange_strong(seen.word, replacement)) return true;
    }
    return false;
  };
  // A writer with a descriptor is the least loss, since each of its writes is seen anyway.
  if (replace(word, [](Writer seen) { return seen.word == 0; }) ||
      replace(word, [](Writer seen) { return !seen.is_for_life(); }) || descriptor >= 0 ||
      replace(wider, [&](Writer seen) { return seen.for_every_inode() == wider; })) {
    return;
  }
  // A process is most likely in a group that has an entry too.
  replace(word, [&](Writer seen) { return seen.descriptor() == Writer::for_process; });
}

bool Changes::has_writer(Kernel& kernel, uint64_t inode) const {
  const uint64_t hash = mix(0, inode);
  // Groups come last, since a look at one takes long.
  for (const bool looks_at_groups : {false, true}) {
    for (std::atomic<uint64_t>& place : writers_near(header_, hash)) {
      Writer writer{place};
      const bool is_for_it = writer.is_for(hash);
      if ((writer.descriptor() == Writer::for_group) != looks_at_groups || !(is_for_it || writer.is_for_life()))
        continue;
      bool stays = writer.is_for_life() ? writer.is_alive(kernel) : writer.has_open(kernel, inode);
      if (stays && is_for_it) {
        if (!looks_at_groups || is_mapped_in_group(kernel, writer.process(), inode)) return true;
        stays = writer.word == writer.for_every_inode();
      }
      if (!stays) place.compare_exchange_strong(writer.word, 0);
    }
  }
  return false;
}

[[gnu::noinline]] void note_rename(Kernel& kernel, std::string_view folder, const Request& rename) {
  if ((rename.flags & (call_flag::is_second_path | RENAME_EXCHANGE)) == call_flag::is_second_path) return;
  const OpenFile file{kernel, AT_FDCWD, Text{folder, renames_file}.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600};
  struct stat status {};
  rlimit limit{};
  // A write past the program's limit would kill it.
  if (!file.status(status) || kernel.call(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit) != 0 ||
      limit.rlim_cur < 2 * largest_renames_file) {
    return;
  }
  if (status.st_size + rename.path.size() + rename.target.size() + 2 > largest_renames_file)
    kernel.call(SYS_ftruncate, file.get(), 0);
  const auto part = [](std::string_view text) { return iovec{const_cast<char*>(text.data()), text.size()}; };
  char end = '\0';
  const std::array parts{part(rename.path), iovec{&end, 1}, part(rename.target), iovec{&end, 1}};
  kernel.call(SYS_writev, file.get(), parts.data(), parts.size());
}

}  // namespace weir::labmods::caching
