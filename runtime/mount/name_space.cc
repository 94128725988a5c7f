#include "runtime/mount/name_space.hpp"

#include <sys/stat.h>

#include "guest/shared/machine_clock.hpp"

namespace weir {
namespace {

StackId load(const std::atomic<StackId>& slot) { return slot.load(); }

bool is_usable(const Result<Segment>& segment) {
  if (!segment || segment->size() < sizeof(NamespaceSegment)) return false;
  const SegmentHeader& header = segment->as<NamespaceSegment>().header;
  return header.magic == segment_magic && header.version == layout_version;
}

}  // namespace

Result<Namespace> Namespace::open(const std::filesystem::path& directory, bool is_public) {
  const std::filesystem::path path = directory / namespace_file;
  Result<Segment> segment = Segment::open(path);
  const bool is_new = !is_usable(segment);
  if (is_new) segment = Segment::create(path, namespace_size);
  Namespace names{WEIR_TRY(std::move(segment))};
  WEIR_TRY(names.segment_.grow(namespace_size));

  MachineClock::calibrate();
  NamespaceSegment& shared = names.shared();
  shared.header = {};
  shared.boot_time_ns = MachineClock::boot_time_ns();
  if (is_public) ::fchmod(names.segment_.descriptor(), 0644);
  if (is_new) WEIR_TRY(names.segment_.publish());
  return names;
}

void Namespace::list_only(std::span<const StackId> ids) {
  const auto add_all = [&] { std::ranges::for_each(ids, [&](StackId id) { add(id); }); };
  // Add first, so that no path is ungoverned for a moment. Add again afterwards, in case there was no room.
  add_all();
  for (auto& slot : shared().stacks) {
    if (std::ranges::count(ids, load(slot)) == 0) slot = StackId{};
  }
  add_all();
}

void Namespace::open_with(std::span<const StackId> ids) {
  list_only(ids);
  shared().is_stopped = 0;
  ++shared().epoch;
}

std::vector<StackId> Namespace::listed() const {
  std::vector<StackId> ids;
  for (const StackId id : shared().stacks) {
    if (id != StackId{}) ids.push_back(id);
  }
  return ids;
}

void Namespace::add(StackId id) { replace(std::ranges::count(shared().stacks, id, load) > 0 ? id : StackId{}, id); }

void Namespace::heartbeat() { heartbeat_of(shared()).fetch_add(1, std::memory_order_relaxed); }

void Namespace::replace(StackId old_id, StackId new_id) {
  if (auto* slot = std::ranges::find(shared().stacks, old_id, load); slot != shared().stacks.end()) *slot = new_id;
  ++shared().epoch;
}

}  // namespace weir
