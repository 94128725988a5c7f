#include "tools/weir/backoff/probed_file_system.hpp"

#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "controller/policy/amounts.hpp"
#include "guest/attach/links.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

using controller::rounded_seconds;

/// A transaction makes several calls in a row, so a queue must stay well under the target.
constexpr double slow_part = 0.15;
/// The kernel's usual read-ahead.
constexpr double request_bytes = 128 << 10;
constexpr Duration time_until_unmeasurable = 1s;
constexpr double seconds_until_missed = 2;
/// The law keeps trying a little more than the floor.
constexpr double near_floor = 1.5;
/// Under --yield, the target on a network file system is a multiple of its idle latency, and some more.
constexpr double yield_factor = 4;
constexpr double yield_margin_seconds = 0.02;

constexpr std::array call_names{"none", "round trips", "reads", "syncs", "reads and syncs"};

}  // namespace

ProbedFileSystem::ProbedFileSystem(const BackoffOptions& options, const UsedFile& first, Origin origin)
    : options_{options},
      name_{first.mount.point},
      origin_{origin},
      probe_{std::in_place, first, origin == Origin::chosen_for_probe},
      law_{options.floor.per_second},
      rate_{options.floor.per_second},
      measured_at_{std::chrono::steady_clock::now()} {}

double ProbedFileSystem::target() const {
  return options_.latency ? controller::in_seconds(*options_.latency)
                          : yield_factor * idle_seconds_ + yield_margin_seconds;
}

std::string ProbedFileSystem::calls_text() const {
  return fmt::format("{} on {}", call_names.at(static_cast<size_t>(calls_)), in_quotes(name_));
}

void ProbedFileSystem::measure_idle() {
  probe_->await_first_calls(1s);
  take_results();
}

void ProbedFileSystem::note_use(std::vector<UsedFile> files, Instant now) {
  if (!files.empty()) used_at_ = now;
  if (!files.empty() && !probe_) {
    probe_.emplace(files.front(), false);
    measured_at_ = now;
  }
  if (origin_ == Origin::seen && now - used_at_ > guest::probe_linger) probe_.reset();
  if (probe_) probe_->offer(std::move(files), rate_);
}

void ProbedFileSystem::take_results() {
  const Probe::Results results =
      probe_->take(std::chrono::duration_cast<Duration>(std::chrono::duration<double>{target()}));
  unseen_by_law_.add(results.prompt);
  all_.add(results.ended);
  if (results.idle_seconds > 0 && (idle_seconds_ == 0 || results.idle_seconds < idle_seconds_))
    idle_seconds_ = results.idle_seconds;
  is_unmeasurable_ = results.calls == ProbeFiles::Calls::none;
  calls_ = std::max(calls_, results.calls.value_or(calls_));
}

std::optional<double> ProbedFileSystem::step(Instant now, double seconds, double used) {
  if (!probe_) return {};
  take_results();
  if (!is_unmeasurable_) measured_at_ = now;
  if (now - measured_at_ > time_until_unmeasurable) {
    if (!std::exchange(has_warned_of_no_probe_, true)) {
      say(
          fmt::format("warning: cannot measure the latency of {}, so it does not slow the command; `--probe DIR` names "
                      "a directory on the same storage that you may write to",
                      in_quotes(name_)));
    }
    return {};
  }
  rate_ = law_.step({target(), options_.floor.per_second, slow_part, request_bytes}, seconds,
                    std::exchange(unseen_by_law_, {}), used);
  seconds_near_floor_ = rate_ < near_floor * options_.floor.per_second ? seconds_near_floor_ + seconds : 0;
  const bool misses_when_idle = idle_seconds_ > target();
  if (options_.latency && (misses_when_idle || seconds_near_floor_ > seconds_until_missed) && all_.p99() > target() &&
      !std::exchange(has_warned_of_miss_, true)) {
    say(fmt::format(
        "warning: --latency {} cannot be held: {} take {} even {}; the command goes on at the floor, {}, while that "
        "lasts",
        to_text(*options_.latency), calls_text(), rounded_seconds(misses_when_idle ? idle_seconds_ : all_.p99()),
        misses_when_idle ? "at best" : "now", to_text(options_.floor)));
  }
  return rate_;
}

std::string ProbedFileSystem::summary() const {
  if (all_.calls() == 0) return {};
  return fmt::format("--latency {} {}: {} had a p99 of {} in {:.0f} probes{}", to_text(*options_.latency),
                     all_.p99() <= target() ? "held" : "was missed", calls_text(), rounded_seconds(all_.p99()),
                     all_.calls(),
                     idle_seconds_ > 0 ? fmt::format(", and take {} when idle", rounded_seconds(idle_seconds_)) : "");
}

Value ProbedFileSystem::statistics() const {
  const bool is_measured = all_.calls() > 0;
  return Value::map({{"mount", name_},
                     {"calls", call_names.at(static_cast<size_t>(calls_))},
                     {"probes", std::llround(all_.calls())},
                     {"idle_seconds", idle_seconds_ > 0 ? Value{idle_seconds_} : Value{}},
                     {"p99_seconds", is_measured ? Value{all_.p99()} : Value{}},
                     {"target_seconds", target()},
                     {"held", is_measured && all_.p99() <= target()}});
}

}  // namespace weir::cli
