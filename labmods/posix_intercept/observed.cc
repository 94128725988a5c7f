#include "observed.hpp"

#include "guest/door/admission.hpp"

namespace weir::intercept {

SoleObserver::SoleObserver(std::string_view path, Op op) {
  std::array<guest::MappedStack*, guest::max_stacks_of_a_file> found;
  const size_t count = guest::is_governable(path, op) ? stacks.find(path, found) : 0;
  // An Admission gathers the latencies for `weir top`, and the callers for a daemon's history.
  if (count == 1 && found[0]->extension().only_observes && !found[0]->is_queued() &&
      !found[0]->header().activity.is_watched() && found[0]->usage_table().empty()) {
    stack_ = found[0];
    return;
  }
  for (guest::MappedStack* stack : std::span{found}.first(count)) stack->release();
}

long SoleObserver::make_call(Op op, std::string_view path, File* file, FunctionRef<long()> call) const {
  const TickScale& ticks = stack_->extension().ticks;
  const Instant began = time_by(ticks);
  const long result = call();
  const Duration duration = std::max(time_by(ticks) - began, Duration{});
  stack_->observers[0]({.op = op,
                        .thread = thread_id(),
                        .result = result < 0 ? -errno : 0,
                        .began = began,
                        .duration = duration,
                        .path = path,
                        .path_hash = file != nullptr ? file->hash_of_path() : mix(0, path),
                        .caller = &process_caller,
                        .file_hint = file != nullptr ? &file->hint : nullptr,
                        .thread_hint = &this_thread.hint},
                       stack_->shared(0));
  ChannelCounters& counters = stack_->counters(default_channel);
  if (op != Op::close)
    (op == Op::sync ? counters.sync_calls : counters.metadata_calls).fetch_add(1, std::memory_order_relaxed);
  return result;
}

}  // namespace weir::intercept
