#include <weir/module.hpp>
#include <weir/scheduler.hpp>

namespace weir::labmods {

/// Declared outside the module, since Clang 14 would not see the default of a nested struct.
struct RankedChannel {
  Priority priority = Priority::normal;
  static constexpr auto fields = std::tuple{field("priority", &RankedChannel::priority, "Which requests go first")};
};

struct PriorityScheduler {
  static constexpr auto name = "priority";
  static constexpr auto help = "Lets so many requests be outstanding, and serves channels of higher priority first";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::schedules;

  using Channel = RankedChannel;

  struct Options {
    Located<uint32_t> depth{4};
    Duration max_wait = 100ms;
    Duration anticipation{};
    Named<Channel> channels;

    static constexpr auto fields = std::tuple{
        field("depth", &Options::depth, "How many requests may be outstanding"),
        field("max_wait", &Options::max_wait, "A priority that has not been served for this long goes next"),
        field("anticipation", &Options::anticipation, "How long a place is kept for a higher priority to come back"),
        field("channels", &Options::channels, "Each channel's priority")};
  };

  using Scratch = Scheduler::Place;

  static Result<> configure(const Options& options, Setup& setup) {
    for (const auto& [channel, own] : options.channels) WEIR_TRY(setup.use_channel({channel, own.where}));
    return Scheduler::check_depth(options.depth);
  }
  static bool accepts(const Options& /*options*/) { return true; }

  Result<> start(Executor& executor) {
    scheduler.start(executor);
    return {};
  }

  void activate(const Options& options, Context& /*context*/, const std::map<std::string, ChannelId>& channels) {
    priorities.clear();
    for (const auto& [channel, own] : options.channels) priorities[channels.at(channel)] = own.value.priority;
    scheduler.set({options.depth.value, options.max_wait, options.anticipation});
  }

  Verdict submit(Request& request, Context& context) {
    const auto own = priorities.find(request.options_channel);
    return scheduler.submit(request, context.scratch<Scratch>(),
                            own != priorities.end() ? own->second : Priority::normal, 0);
  }
  void complete(Request& request, Context& /*context*/) { scheduler.complete(request); }
  void cancel(Request& request, Context& context) { scheduler.cancel(request, context.scratch<Scratch>()); }

  Scheduler scheduler;
  std::unordered_map<ChannelId, Priority> priorities;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::PriorityScheduler)
