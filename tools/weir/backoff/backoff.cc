#include "tools/weir/backoff/backoff.hpp"

#include <sys/prctl.h>

#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "controller/policy/amounts.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/process_tree.hpp"
#include "tools/weir/run/stacks.hpp"

namespace weir::cli {
namespace {

using Origin = ProbedFileSystem::Origin;

/// The command's files are looked at in each tick when it gets busy, and then at this interval.
constexpr Duration look_interval = 100ms;
constexpr Duration first_looks = 1s;
/// While no file system that can be measured is in use, the rate grows by this much in a tick. It stays near
/// what is used, so that a command that has paused meets its next storage at the floor.
constexpr double unmeasured_growth = 1.5;
constexpr double unmeasured_headroom = 4;
constexpr double unprobed_bytes_worth_a_warning = 256 << 20;
/// A smaller change is not worth the end of every lease.
constexpr double least_rate_change = 0.005;

}  // namespace

Backoff::Backoff(const BackoffOptions& options, const RunScope& scope, std::string runtime)
    : options_{options},
      runtime_{std::move(runtime)},
      stack_{"fs::" + (scope.paths.empty() ? "/" : scope.paths.front())},
      files_{scope},
      rate_{options.floor.per_second} {
  if (!options.latency) disks_.emplace(options.floor);
}

Result<std::unique_ptr<Backoff>> Backoff::start(const Arguments& arguments, const RunScope& scope,
                                                std::string runtime) {
  const BackoffOptions options = WEIR_TRY(BackoffOptions::from(arguments));
  const std::vector<std::string> chosen = WEIR_TRY(resolved_paths(arguments, "--probe", Existence::required));
  const std::string_view obstacle = obstacle_to_watching();
  if (!obstacle.empty() && (!options.latency || (chosen.empty() && scope.paths.empty()))) {
    return fail("--{} needs to see the command's processes, but {}{}", options.module(), obstacle,
                options.latency ? "; name the storage with --probe DIR" : "");
  }
  // Orphans become children of this process, so that their I/O still counts as the command's.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::unique_ptr<Backoff> backoff{new Backoff{options, scope, std::move(runtime)}};
  backoff->probes_what_is_seen_ = chosen.empty();
  for (const std::string& path : chosen.empty() ? scope.paths : chosen)
    WEIR_TRY(backoff->add_named(path, chosen.empty() ? Origin::named : Origin::chosen_for_probe));
  for (auto& [device, probed] : backoff->probed_) probed.measure_idle();
  backoff->began_at_ = backoff->ticked_at_ = backoff->busy_since_ = std::chrono::steady_clock::now();
  return backoff;
}

Result<> Backoff::add_named(const std::string& path, Origin origin) {
  const UsedFile file = WEIR_TRY(files_.named(path));
  if (origin == Origin::chosen_for_probe) {
    if (::access((path + "/.").c_str(), R_OK) != 0)
      return system_failure("--probe takes any directory on the storage, but cannot read {}", in_quotes(path));
    if (file.mount.place() == Mount::Place::memory)
      say(fmt::format("warning: --probe {} is in memory, so its latency says nothing of any storage", in_quotes(path)));
  } else if (file.mount.place() == Mount::Place::memory || (disks_ && disks_->note_use(file, began_at_))) {
    return {};
  }
  probed_.try_emplace(file.mount.device, options_, file, origin);
  return {};
}

void Backoff::look_at_files(Instant now) {
  looked_at_ = now;
  std::map<dev_t, std::vector<UsedFile>> by_device;
  for (UsedFile& file : files_.look(now)) {
    if (disks_ && disks_->note_use(file, now)) continue;
    probed_.try_emplace(file.mount.device, options_, file, Origin::seen);
    by_device[file.mount.device].push_back(std::move(file));
  }
  for (auto& [device, probed] : probed_) probed.note_use(std::move(by_device[device]), now);
}

/// Connects only after the command has started, so that it inherits no connection.
Result<Value> Backoff::call(std::string_view method, Value params) {
  if (!client_) client_ = WEIR_TRY(control::Client::connect(runtime_, 1s));
  params.add("stack", stack_);
  Result<Value> answer = client_->call(method, params);
  if (!answer) client_.reset();
  return answer;
}

Backoff::Use Backoff::collect() {
  const Value answer = call("collect", Value::map()).value_or(Value{});
  const std::vector<Value>& stacks = items_at(answer, "stacks");
  if (stacks.empty() || items_at(stacks.front(), "channels").empty()) return {};
  const Value& channel = items_at(stacks.front(), "channels").front();
  const auto sum = [&](auto... keys) { return (number_at(channel, keys) + ...); };
  const Use before =
      std::exchange(totals_, {sum("read_bytes", "write_bytes"), sum("write_ops"), sum("sync_ops"),
                              sum("read_ops", "write_ops", "sync_ops"), sum("meta_ops"), sum("wait_seconds")});
  Use added = totals_;
  for (const auto counter :
       {&Use::bytes, &Use::writes, &Use::syncs, &Use::data_calls, &Use::metadata_calls, &Use::wait_seconds})
    added.*counter -= before.*counter;
  return added;
}

void Backoff::tick() {
  const Instant now = std::chrono::steady_clock::now();
  // This process may have been stopped.
  const double seconds = controller::in_seconds(std::min(now - std::exchange(ticked_at_, now), 4 * interval));
  const Use use = collect();
  if (use.data_calls + use.metadata_calls + use.wait_seconds > 0 && now - std::exchange(busy_at_, now) > first_looks)
    busy_since_ = now;
  if (probes_what_is_seen_ && (now - busy_since_ < first_looks || now - looked_at_ >= look_interval))
    look_at_files(now);
  double used = options_.rate_for(use.bytes, use.data_calls, use.metadata_calls) / seconds;
  if (use.wait_seconds > 0) seconds_held_back_ += seconds;
  // A large call pays in instalments, and is counted only when it is made.
  if (use.wait_seconds > seconds / 2 && used == 0) used = std::min(rate_, controller::full_speed);

  std::vector<double> allowed;
  if (const auto own = disks_ ? disks_->step(now, use.syncs, use.writes) : std::nullopt) allowed.push_back(*own);
  for (auto& [device, probed] : probed_) {
    if (const auto own = probed.step(now, seconds, used)) allowed.push_back(*own);
  }
  if (!disks_ && probed_.empty() && totals_.bytes > unprobed_bytes_worth_a_warning && !std::exchange(has_warned_, true))
    say("warning: the command is not seen to use storage that can be probed, so it runs at full speed; see --probe");
  if (allowed.empty()) {
    const double near_use =
        std::clamp(used * unmeasured_headroom, rate_ / unmeasured_growth, rate_ * unmeasured_growth);
    allowed.push_back(std::min(near_use, controller::full_speed));
  }
  const double rate = std::max(std::ranges::min(allowed), options_.floor.per_second);
  if (rate == rate_ || (std::abs(rate - rate_) < rate * least_rate_change && rate != options_.floor.per_second)) return;
  const Value limits = options_.limits_at(rate);
  if (limits == options_.limits_at(rate_) ||
      call("set", Value::map({{"module", options_.module()}, {"options", limits}})))
    rate_ = rate;
}

void Backoff::finish() {
  if (!options_.latency) return;
  collect();
  bool has_measured = false;
  for (const auto& [device, probed] : probed_) {
    const std::string summary = probed.summary();
    if (!summary.empty()) say(summary);
    has_measured = has_measured || !summary.empty();
  }
  if (!has_measured) say("--latency measured nothing: the command was not seen to use storage that can be probed");
  const double seconds = controller::in_seconds(std::chrono::steady_clock::now() - began_at_);
  say(fmt::format("the command read and wrote {} at {}/s, and was held back for {:.0f}% of the time",
                  rounded_bytes(totals_.bytes), rounded_bytes(totals_.bytes / seconds),
                  100 * seconds_held_back_ / seconds));
}

void Backoff::add_to(Value& statistics) const {
  if (!options_.latency) return;
  Value& list = statistics.add("latency", Value::list());
  for (const auto& [device, probed] : probed_) list.items.push_back(probed.statistics());
}

}  // namespace weir::cli
