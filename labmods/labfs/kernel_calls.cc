// Where a caller's own requests meet the FUSE mount: calls that must go through the kernel, and files handed over to
// it.
#include "operation.hpp"

namespace weir::labfs {
namespace {

/// A limit may delay each of the kernel's requests.
constexpr Duration longest_hand_over = 60s;

}  // namespace

bool Operation::must_go_through_kernel(const Node* node, uint64_t directory) const {
  if (!has_flag(files::flag::has_kernel)) return false;
  const KernelState& kernel = system_.kernel;
  const bool is_watched = kernel.is_watched(directory) || (node != nullptr && kernel.is_watched(node->id));
  const KernelState::Opens opens = node != nullptr ? kernel.opens_of(node->id) : KernelState::Opens{};
  switch (request_.op) {
    case Op::read: return opens.writable > 0;
    // The kernel's pages, and so the mappings, would keep the earlier data.
    case Op::open:
    case Op::write:
    case Op::truncate:
    case Op::fallocate:
    case Op::unlink: return is_watched || opens.all > 0;
    // The kernel would keep the earlier path of a working directory or an open file.
    case Op::rename:
    case Op::rmdir: return is_watched || (node != nullptr && kernel.references.contains(node->id));
    case Op::xattr:
      return is_watched &&
             (call_.option == uint32_t(files::Attribute::set) || call_.option == uint32_t(files::Attribute::remove));
    case Op::mkdir:
    case Op::mknod:
    case Op::symlink:
    case Op::link:
    case Op::chmod:
    case Op::chown:
    case Op::utime: return is_watched;
    default: return false;
  }
}

Task<int64_t> Operation::hand_over(OpenFile& file, Node& node) {
  const Place place{.node = &node};
  const int64_t size = co_await answer_with_path(place, &file);
  if (size == restarts) co_return size;
  auto& hand_overs = system_.kernel.hand_overs;
  std::erase_if(hand_overs, [this](const auto& each) { return each.second.ends_at < executor_.now(); });
  hand_overs.insert(
      {request_.caller->pid, {node.id, std::string{last_name_in(request_.path)}, executor_.now() + longest_hand_over}});
  call_.status = status_of(node);
  call_.first = static_cast<int64_t>(file.position);
  call_.mode = file.flags;
  answers_whole_call_ = true;
  co_return std::max<int64_t>(size, 0);
}

uint64_t Operation::handed_over_as(std::string_view name) const {
  if (!is_from_kernel() || request_.op != Op::stat) return 0;
  for (auto [each, end] = system_.kernel.hand_overs.equal_range(request_.caller->pid); each != end; ++each) {
    const auto& [node, its_name, ends_at] = each->second;
    if (ends_at < executor_.now()) continue;
    if (name == its_name || name == std::string{files::handed_over_prefix} + std::to_string(node)) return node;
  }
  return 0;
}

bool Operation::is_being_handed_over(const Node& node) const {
  if (!is_from_kernel()) return false;
  const auto [first, end] = system_.kernel.hand_overs.equal_range(request_.caller->pid);
  return std::any_of(first, end, [&](const auto& each) {
    return each.second.node == node.id && each.second.ends_at >= executor_.now();
  });
}

bool Operation::end_hand_over(const Node& node) {
  auto& hand_overs = system_.kernel.hand_overs;
  for (auto [each, end] = hand_overs.equal_range(request_.caller->pid); each != end; ++each) {
    if (each->second.node != node.id) continue;
    const bool is_due = each->second.ends_at >= executor_.now();
    hand_overs.erase(each);
    return is_due;
  }
  return false;
}

void Operation::note_changed_data(const Node& node) {
  const auto found = system_.kernel.changes.find(node.id);
  if (found != system_.kernel.changes.end()) found->second.add(mount_number());
}

uint64_t Operation::count_outside_changes() {
  auto& changes = system_.kernel.changes;
  // A count starts at the time, so that it still rises when a new labfs takes the mount over.
  if (request_.op == Op::open && S_ISREG(call_.status.mode))
    changes.try_emplace(call_.status.node, KernelState::Changes{static_cast<uint64_t>(now())});
  const auto found = changes.find(call_.status.node);
  return found != changes.end() ? found->second.outside_of(mount_number()) : 0;
}

void Operation::note_watch(const Node& node) {
  if (node.id != files::root && !system_.kernel.references.contains(node.id)) return;
  if (call_.option != 0) {
    if (node.id != files::root) system_.kernel.covered.insert(node.id);
    return system_.publisher.hide(node.id);
  }
  system_.kernel.watched.insert(node.id);
  system_.publisher.publish(node);
}

}  // namespace weir::labfs
