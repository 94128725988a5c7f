// The call behind `weir stats --since`.
#include <charconv>
#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "runtime/control/history_report.hpp"
#include "runtime/control/params.hpp"
#include "runtime/mount/sampler.hpp"

namespace weir::control {
namespace {

struct HistoryParams : SomeStacksParams {
  std::string since;
  std::string until = "0s";
  std::optional<Duration> step;
  std::optional<Grouping> by;
  static constexpr auto fields = with<SomeStacksParams>(
      required_field("since", &HistoryParams::since, "How long ago the window begins, or @ and a Unix time"),
      field("until", &HistoryParams::until, "The same for its end"),
      field("step", &HistoryParams::step, "Also divide the window into steps of this length"),
      field("by", &HistoryParams::by, "Tell callers apart by this alone"));
};

/// Negative for a time that has yet to come.
Result<Duration> age_of(const char* name, std::string_view text, Duration unix_time) {
  if (!text.starts_with('@')) {
    const Result<Duration> age = parse_duration(text);
    if (!age) return bad_input({}, "{}: {}", name, age.error().message);
    return std::min(*age, unix_time);
  }
  constexpr double latest = 9e9;
  double seconds = -1;
  if (std::from_chars(text.begin() + 1, text.end(), seconds).ptr != text.end() || !(seconds >= 0 && seconds < latest)) {
    return bad_input({}, "{}: {} is not a Unix time in seconds, such as @1800000000", name, in_quotes(text));
  }
  return unix_time - std::chrono::duration_cast<Duration>(std::chrono::duration<double>{seconds});
}

Result<Value> history(Call& call) {
  const auto params = WEIR_TRY(params_of<HistoryParams>(call));
  Sampler* sampler = call.runtime.sampler();
  if (sampler == nullptr) return fail("only a daemon keeps a history; `weir stats` without --since has a run's totals");
  const Instant steady = Moment::now().steady;
  const Duration unix_time = std::chrono::system_clock::now().time_since_epoch();
  const Duration since = WEIR_TRY(age_of("since", params.since, unix_time));
  const Duration until = std::max(WEIR_TRY(age_of("until", params.until, unix_time)), Duration{});
  if (since < 0s) return bad_input({}, "since: that time has yet to come");
  if (since <= until) return bad_input({}, "the window is empty: `since` must be longer ago than `until`");
  if (params.step && *params.step < 1s) return bad_input({}, "step: the shortest is 1s");

  // The history also has stacks that have been unmounted.
  Result<LiveStack*> running = params.stack ? call.runtime.stack(call.peer, *params.stack) : nullptr;
  if (!running && running.error().fault == Fault::denied) return Failure{running.error()};
  std::optional<std::string> only;
  if (params.stack) only = running ? (*running)->plan().mount.text() : WEIR_TRY(parse_mount_name(*params.stack)).text();
  const auto shows = [&](const RecordedStack& stack) {
    return may_use(call.peer, stack.allowed) && (!only || stack.mount == *only);
  };

  const History& record = sampler->history(steady);
  if (!running) {
    bool is_known = false;
    record.each_row(Instant::min(), Instant::max(),
                    [&](const History::Row& row) { is_known = is_known || shows(*row.consumer->stack); });
    if (!is_known) return Failure{running.error()};
  }
  const Instant now = Sampler::history_time(steady);
  call.written = WEIR_TRY(history_report(record, {.since = now - since,
                                                  .until = now - until,
                                                  .step = params.step,
                                                  .by = params.by,
                                                  .shows = shows,
                                                  .unix_epoch = now - unix_time}));
  return Value{};
}

}  // namespace

std::vector<Method> history_methods() { return {{"history", Access::anyone, history}}; }

}  // namespace weir::control
