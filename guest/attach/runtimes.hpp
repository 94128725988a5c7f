// A process's attachment to the runtimes in its environment.
#pragma once

#include "guest/attach/kernel.hpp"
#include "guest/attach/links.hpp"
#include "guest/shared/layout.hpp"

namespace weir::guest {

class Runtimes {
 public:
  /// Maps each namespace. The mapping also keeps a private runtime alive, since the lock on its file lasts as long as
  /// the mapping does: it survives fork and closefrom, and ends at exit or exec.
  void attach(std::string_view text, bool has_warned);

  [[nodiscard]] std::span<const Link> links() const { return links_.all(); }
  [[nodiscard]] std::string_view text() const { return links_.text(); }
  /// Null if that link's runtime could not be reached. Writable only for a private one.
  [[nodiscard]] NamespaceSegment* segment(size_t link) const { return segments_[link]; }

  /// Whether the run of any link has that option.
  [[nodiscard]] bool any(bool Link::*option) const { return std::ranges::any_of(links(), option); }
  /// What the innermost run that states it has asked for.
  [[nodiscard]] Interception interception() const;

  /// Makes this process's clock agree with the runtimes'.
  void calibrate_clock() const;

  /// An exec releases the lock before the new program takes it. So the program is announced, and the runtime waits.
  void announce_arrival() const;
  void cancel_arrival() const;
  /// A descriptor that holds the runtime alive for a program that will not attach. It survives exec.
  [[nodiscard]] ScopedDescriptor lend_hold(size_t link) const;

  /// Says that some of this process's I/O is not governed, unless it or an ancestor has said so already.
  void warn_of_loss(const Link& link, std::string_view cause);
  [[nodiscard]] bool has_warned() const { return has_warned_; }

 private:
  NamespaceSegment* map_namespace(const Link& link);

  std::atomic<bool> has_warned_ = false;
  std::array<NamespaceSegment*, max_links> segments_{};
  Links links_;
};

/// Why a segment with this header cannot be used; empty if it can.
std::string_view problem_with(const SegmentHeader& header);

}  // namespace weir::guest
