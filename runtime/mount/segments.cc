#include "runtime/mount/segments.hpp"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstring>
#include <set>
#include <weir/stack_environment.hpp>

#include "base/files.hpp"
#include "guest/shared/futex.hpp"

namespace weir {

void remove_files_with_prefix(const std::filesystem::path& prefix) {
  for (const std::string& name : names_in(prefix.parent_path())) {
    if (name.starts_with(prefix.filename().native())) ::unlink((prefix.parent_path() / name).c_str());
  }
}

void initialize_state(const Segment& state) {
  state.as<StateHeader>().header = {};
  state.as<StateHeader>().generation = 1;
}

bool has_sound_state(const std::filesystem::path& directory, StackId id, const Placement& placement) {
  const Result<Segment> state = Segment::open(segment_path(directory, id, SegmentName::Part::state));
  return state && state->size() >= placement.state_size() && state->as<StateHeader>().header.magic == segment_magic;
}

void release_clients(StateHeader& header) {
  header.epoch = 0;
  ++header.generation;
  futex_wake(header.generation);
}

std::optional<std::string> store_path_in_shape(const std::filesystem::path& directory, StackId id) {
  const Result<Segment> segment = Segment::open(segment_path(directory, id, SegmentName::Part::shape));
  if (!segment || segment->size() < sizeof(Shape)) return std::nullopt;
  const Shape& shape = segment->as<Shape>();
  if (shape.header.magic != segment_magic || shape.header.version != layout_version || !shape.holds_files ||
      size_t{shape.path.offset} + shape.path.count > segment->size()) {
    return std::nullopt;
  }
  return std::string{reinterpret_cast<const char*>(segment->data()) + shape.path.offset, shape.path.count};
}

void share_segment(const Segment& segment, const Allowed& allowed, bool is_writable) {
  const uint16_t rights = is_writable ? ACL_READ | ACL_WRITE : ACL_READ;
  const uint16_t others = allowed.everyone && !is_writable ? ACL_READ : 0;
  std::vector<uint32_t> words{POSIX_ACL_XATTR_VERSION};
  const auto add = [&](uint32_t tag, uint32_t permitted, uint32_t id = UINT32_MAX) {
    words.insert(words.end(), {tag | permitted << 16U, id});
  };
  // The kernel wants the entries in this order.
  add(ACL_USER_OBJ, ACL_READ | ACL_WRITE);
  for (const uint32_t user : std::set(allowed.users.begin(), allowed.users.end())) add(ACL_USER, rights, user);
  add(ACL_GROUP_OBJ, others);
  for (const uint32_t group : std::set(allowed.groups.begin(), allowed.groups.end())) add(ACL_GROUP, rights, group);
  if (!allowed.users.empty() || !allowed.groups.empty()) add(ACL_MASK, rights);
  add(ACL_OTHER, others);
  const size_t size = words.size() * sizeof(uint32_t);
  if (::fsetxattr(segment.descriptor(), "system.posix_acl_access", words.data(), size, 0) != 0) {
    ::fchmod(segment.descriptor(), others != 0 ? 0644 : 0600);
  }
}

Result<Placeholder> Placeholder::create(const std::filesystem::path& directory, StackId id, const std::string& path) {
  const auto create_segment = [&](SegmentName::Part part, size_t size) {
    return directory.empty() ? Segment::create_unnamed(size) : Segment::create(segment_path(directory, id, part), size);
  };
  Plan plan;
  plan.resolved_path = path;
  plan.execution = Execution::queued;
  plan.holds_files = true;
  const Placement placement;
  const std::vector<std::byte> bytes = WEIR_TRY(placement.shape_of(plan));
  Segment state = WEIR_TRY(create_segment(SegmentName::Part::state, placement.state_size()));
  Segment shape = WEIR_TRY(create_segment(SegmentName::Part::shape, bytes.size()));
  std::memcpy(shape.data(), bytes.data(), bytes.size());
  shape.as<Shape>().id = id;
  shape.as<Shape>().state_size = static_cast<uint32_t>(state.mapped_size());
  initialize_state(state);
  state.as<StateHeader>().epoch = shape.as<Shape>().epoch = 1;
  return Placeholder{std::move(state), std::move(shape)};
}

Result<> Placeholder::publish(const std::filesystem::path& directory, StackId id, const std::string& path,
                              const Allowed& allowed) {
  // A client recognizes a store's descriptors by this directory.
  constexpr mode_t read_only = 0555;
  const std::filesystem::path liveness_directory = directory / liveness_directory_name;
  if (::mkdir(liveness_directory.c_str(), read_only) == 0) ::chmod(liveness_directory.c_str(), read_only);
  Placeholder made = WEIR_TRY(create(directory, id, path));
  share_segment(made.state, allowed, false);
  share_segment(made.shape, allowed, false);
  WEIR_TRY(made.state.publish());
  return made.shape.publish();
}

}  // namespace weir
