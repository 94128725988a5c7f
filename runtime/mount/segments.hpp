// The two files of a stack, its state and its shape: making them, sharing them, and reading them with no stack running.
#pragma once

#include "base/segment.hpp"
#include "runtime/mount/placement.hpp"

namespace weir {

inline std::filesystem::path segment_path(const std::filesystem::path& directory, StackId id, SegmentName::Part part) {
  return directory / SegmentName{id, part}.text();
}
void remove_files_with_prefix(const std::filesystem::path& prefix);
void initialize_state(const Segment& state);
/// Whether the stack's state segment exists, and is large enough for `placement`.
bool has_sound_state(const std::filesystem::path& directory, StackId id, const Placement& placement);
/// Lets all the clients of a stack go on without it, including those that are waiting.
void release_clients(StateHeader& header);
/// The store's directory, if the shape with this id is that of a store.
std::optional<std::string> store_path_in_shape(const std::filesystem::path& directory, StackId id);
/// Lets the users and groups of `allowed` open the segment by name, which they can also do while the runtime is down.
/// Anyone else asks for a descriptor on the control socket. That happens where the file system has no access lists, and
/// where a stack allows everyone, since no segment is ever writable by everyone.
void share_segment(const Segment& segment, const Allowed& allowed, bool is_writable);

/// The segments of a store that has no modules yet. They keep clients out of the directory beneath the store.
struct Placeholder {
  /// Publishes the segments in the runtime's `directory`. The stack reuses them when it starts.
  static Result<> publish(const std::filesystem::path& directory, StackId id, const std::string& path,
                          const Allowed& allowed);
  /// With an empty `directory` the segments have no names, which is for when the runtime's directory is full. Clients
  /// ask for those on the socket, and may keep them: a store's client needs only its path and its id.
  static Result<Placeholder> create(const std::filesystem::path& directory, StackId id, const std::string& path);

  Segment state;
  Segment shape;
};

}  // namespace weir
