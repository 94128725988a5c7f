// The guest's end of the control API: one line out, one line back, on a connection of its own.
#pragma once

#include "client/guest/kernel.hpp"
#include "client/guest/links.hpp"
#include "runtime/memory/layout.hpp"

namespace weir::guest {

/// Opens a segment by name or, failing that, asks the runtime for it. EACCES means that the runtime said no.
BriefDescriptor open_segment(const Link& link, std::string_view name, bool is_writable);

/// The segment of a new queue with one slot. EACCES means that the runtime said no.
BriefDescriptor open_queue(const Link& link, StackId stack, size_t buffer_size, const Caller& caller);

/// Tells the runtime of a program that cannot be governed. False only if this run has told it before.
bool report_ungoverned(const Link& link, std::string_view program, std::string_view reason);

}  // namespace weir::guest
