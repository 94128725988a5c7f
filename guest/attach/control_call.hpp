// The guest's end of the control API: one line out, one line back, on a connection of its own.
#pragma once

#include "guest/attach/kernel.hpp"
#include "guest/attach/links.hpp"
#include "guest/shared/layout.hpp"

namespace weir::guest {

struct MappedStack;

/// Opens a segment by name or, failing that, asks the runtime for it. EACCES means that the runtime said no.
/// With `names`, it waits for a busy runtime for as long as that shows a heartbeat.
ScopedDescriptor open_segment(const Link& link, std::string_view name, bool is_writable,
                              const NamespaceSegment* names = nullptr);

/// The segment of a new queue with one slot. EAGAIN means that the runtime has no room for it, EACCES that it said no,
/// and ETIMEDOUT that it showed no sign of life for `timeout`.
ScopedDescriptor open_queue(MappedStack& stack, size_t buffer_size, const Caller& caller, Duration timeout);

/// Tells the runtime of a program that cannot be governed. False only if this run has told it before.
bool report_ungoverned(const Link& link, std::string_view program, std::string_view reason);

}  // namespace weir::guest
