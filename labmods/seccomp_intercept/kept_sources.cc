#include "kept_sources.hpp"

#include "guest/door/copies.hpp"

namespace weir::supervisor {
namespace {

/// A copy's tag, a process and a descriptor.
using Holder = std::tuple<uint64_t, pid_t, int>;

struct KeptSources {
  std::mutex mutex;
  std::map<Holder, CopyAndSource> by_holder;
};

KeptSources& kept() {
  static KeptSources sources;
  return sources;
}

bool is_on_its_copy(const Holder& holder) {
  const auto& [tag, process, descriptor] = holder;
  const std::string link = "/proc/" + std::to_string(process) + "/fd/" + std::to_string(descriptor);
  // The link first, since a look at any other file could wait for a server.
  return !source_of_copy(link_target(AT_FDCWD, link)).empty() && guest::tag_at(AT_FDCWD, link.c_str()) == tag;
}

}  // namespace

void keep_source(pid_t process, int descriptor, uint64_t tag, CopyAndSource files) {
  const std::scoped_lock lock{kept().mutex};
  kept().by_holder.try_emplace({tag, process, descriptor}, std::move(files));
}

bool has_kept_source(pid_t process, int descriptor, uint64_t tag) {
  const std::scoped_lock lock{kept().mutex};
  return kept().by_holder.contains({tag, process, descriptor});
}

std::optional<ScopedDescriptor> open_kept_source(uint64_t tag, int flags) {
  std::unique_lock lock{kept().mutex};
  const auto found = kept().by_holder.lower_bound({tag, 0, 0});
  if (found == kept().by_holder.upper_bound({tag, INT_MAX, INT_MAX})) return std::nullopt;
  const ScopedDescriptor own{::fcntl(found->second.source.get(), F_DUPFD_CLOEXEC, 0)};
  lock.unlock();
  return guest::open_scoped(link_in_proc(own.get()).c_str(), flags & ~O_NOFOLLOW);
}

void release_unused_sources() {
  // They are closed after the lock has been released.
  std::vector<ScopedDescriptor> unused;
  const std::scoped_lock lock{kept().mutex};
  unused = take_unused_sources(
      kept().by_holder, [](const Holder& holder, int copy) { return !is_on_its_copy(holder) && !has_any_mark(copy); });
}

}  // namespace weir::supervisor
