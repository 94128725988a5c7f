// The runtime's side of the namespace segment.
#pragma once

#include "base/segment.hpp"
#include "guest/shared/layout.hpp"

namespace weir {

class Namespace {
 public:
  /// Reuses the segment of an earlier daemon in `directory`, if there is one, so that its clients follow this one.
  /// It lists that daemon's stacks until `open_with`.
  static Result<Namespace> open(const std::filesystem::path& directory, bool is_public);

  /// Makes `ids` the only stacks that are listed.
  void list_only(std::span<const StackId> ids);
  /// The same, and ends the effect of `mark_stopped`.
  void open_with(std::span<const StackId> ids);
  [[nodiscard]] std::vector<StackId> listed() const;
  [[nodiscard]] bool is_stopped() const { return shared().is_stopped != 0; }

  /// The stack may be listed already.
  void add(StackId id);
  void remove(StackId id) { replace(id, StackId{}); }
  /// See heartbeat_of.
  void heartbeat();
  /// Tells attached clients to keep the stacks that they have. Only new clients look at the list.
  void mark_stopped() { shared().is_stopped = 1; }

  [[nodiscard]] const Segment& segment() const { return segment_; }

 private:
  explicit Namespace(Segment segment) : segment_{std::move(segment)} {}

  [[nodiscard]] NamespaceSegment& shared() const { return segment_.as<NamespaceSegment>(); }
  void replace(StackId old_id, StackId new_id);

  Segment segment_;
};

}  // namespace weir
