// A scheduler that is not Weir's own. To show which priorities it was given, it refuses the writes of low priority.
#include <set>
#include <weir/module.hpp>
#include <weir/scheduler.hpp>

namespace {

using namespace weir;

struct Channel {
  Priority priority = Priority::normal;
  static constexpr auto fields = std::tuple{field("priority", &Channel::priority, "Low may not write")};
};

struct UrgentFirst {
  static constexpr auto name = "urgent_first";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::schedules;

  struct Options {
    Named<Channel> channels;
    static constexpr auto fields = std::tuple{field("channels", &Options::channels, "Each channel's priority")};
  };

  static Result<> configure(const Options& options, Setup& setup) {
    for (const auto& [channel, own] : options.channels) WEIR_TRY(setup.use_channel({channel, own.where}));
    return {};
  }

  void activate(const Options& options, Context& /*context*/, const std::map<std::string, ChannelId>& ids) {
    low.clear();
    for (const auto& [channel, own] : options.channels) {
      if (own.value.priority == Priority::low) low.insert(ids.at(channel));
    }
  }

  Verdict submit(const Request& request, Context& /*context*/) const {
    return request.op == Op::write && low.contains(request.options_channel) ? done(-EBUSY) : forward();
  }

  std::set<ChannelId> low;
};

}  // namespace

WEIR_MODULE(UrgentFirst)
