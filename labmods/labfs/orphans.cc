// Orphans: files that have lost their last name, and are kept for as long as somebody may still use them.
#include "operation.hpp"

namespace weir::labfs {
namespace {

/// The kernel uses a file moments after looking it up, unless a limit delays the call. But if the rename came through
/// another door, the kernel may keep its reference for days, so the wait is bounded.
constexpr Duration longest_lingering = 30s;

}  // namespace

void Operation::lose_last_name(Node& node, bool is_replaced) {
  // A program that looks the name up during a rename must find either the old file or the new file.
  const bool lingers = is_replaced && system_.kernel.references.contains(node.id);
  if (lingers) system_.lingering[node.id] = executor_.now() + longest_lingering;
  // From here on, no caller can open the file by itself and go unnoticed.
  system_.publisher.hide(node.id);
  if (!lingers && !system_.open_files.is_open(node.id)) return volume_.erase(node);
  volume_.put(Key::of_orphan(node.id).text(), std::span<const std::byte>{});
  orphaned_.push_back(node.id);
}

Task<int64_t> Operation::give_back_references() {
  if (!is_from_kernel()) co_return -EINVAL;
  volume_.may_restart = false;
  for (size_t at = 0; at + sizeof(files::References) <= payload_.size(); at += sizeof(files::References)) {
    files::References given{};
    std::memcpy(&given, &payload_[at], sizeof given);
    const auto held = system_.kernel.references.find(given.node);
    if (held == system_.kernel.references.end() || (held->second -= std::min(held->second, given.count)) > 0) continue;
    system_.kernel.references.erase(held);
    if (system_.kernel.watched.erase(given.node) > 0) system_.publisher.hide(given.node);
    system_.kernel.covered.erase(given.node);
    system_.kernel.changes.erase(given.node);
    system_.lingering.erase(given.node);
    if (system_.orphans.contains(given.node)) co_await remove_if_unused(system_, next_, given.node);
  }
  co_return 0;
}

Task<int64_t> remove_if_unused(FileSystem& system, Next next, uint64_t orphan) {
  if (system.lingering.contains(orphan) || system.open_files.is_open(orphan)) co_return 0;
  Node* node = nullptr;
  const Child which{orphan, 0};
  const int64_t found = co_await system.volume.load(next, which, node);
  if (found < 0 && found != -ENOENT) co_return found;
  if (found == 0) system.volume.erase(*node);
  system.volume.erase(Key::of_orphan(orphan).text());
  const RequestId nobody;
  const int64_t error = co_await system.volume.commit(next, nobody);
  system.volume.end_operation();
  if (error == 0) system.orphans.erase(orphan);
  co_return error;
}

Task<int64_t> remove_unused_orphans(FileSystem& system, Next next, Instant now) {
  std::erase_if(system.lingering, [now](const auto& each) { return each.second <= now; });
  const std::vector<uint64_t> orphans{system.orphans.begin(), system.orphans.end()};
  for (const uint64_t orphan : orphans) co_await remove_if_unused(system, next, orphan);
  co_return 0;
}

}  // namespace weir::labfs
