// The runtime's side of the namespace segment.
#pragma once

#include "base/segment.hpp"
#include "guest/shared/layout.hpp"

namespace weir {

class Namespace {
 public:
  /// Takes up the segment of an earlier daemon in `directory`, if there is one, so that its clients follow this one.
  /// It lists that daemon's stacks until `keep_only`.
  static Result<Namespace> open(const std::filesystem::path& directory, bool is_public);

  /// Drops the stacks of an earlier daemon that this one has not taken up, and adds any that are missing.
  void keep_only(std::span<const StackId> ids);
  /// The same, but a namespace that is marked as stopped stays so.
  void list_only(std::span<const StackId> ids);
  [[nodiscard]] std::vector<StackId> listed() const;
  [[nodiscard]] bool is_stopped() const { return shared().is_stopped != 0; }

  /// It may be listed already.
  void add(StackId id);
  void remove(StackId id) { replace(id, StackId{}); }
  /// Makes clients look at every stack again.
  void announce_change() { ++shared().epoch; }
  /// See heartbeat_of.
  void heartbeat();
  /// Tells clients to keep what they have. Only new ones look at the list.
  void mark_stopped() { shared().is_stopped = 1; }

  [[nodiscard]] const Segment& segment() const { return segment_; }

 private:
  explicit Namespace(Segment segment) : segment_{std::move(segment)} {}

  [[nodiscard]] NamespaceSegment& shared() const { return segment_.as<NamespaceSegment>(); }
  void replace(StackId old_id, StackId new_id);

  Segment segment_;
};

}  // namespace weir
