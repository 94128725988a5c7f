#include <weir/cost_model.hpp>
#include <weir/module.hpp>
#include <weir/scheduler.hpp>

namespace weir::labmods {

/// Declared outside the module, since Clang 14 would not see the defaults of a nested struct.
struct WeightedChannel {
  Located<double> weight{1};
  Priority priority = Priority::normal;

  static constexpr auto fields =
      std::tuple{field("weight", &WeightedChannel::weight, "Its share, among the busy channels of its priority"),
                 field("priority", &WeightedChannel::priority, "A higher one goes first, whatever the weights")};
};

struct WeightedFairQueue {
  static constexpr auto name = "wfq";
  static constexpr auto help = "Lets so many requests be outstanding, and shares the device's time out by weight";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::schedules;

  /// A CostModel in wfq's options. Unlike token_bucket's `cost`, every key has a default and any ratio is allowed.
  struct Price {
    Duration call = 10us;
    Located<ByteRate> bandwidth{{static_cast<double>((1_GiB).count)}};

    static constexpr auto fields = std::tuple{field("call", &Price::call, "What any request takes"),
                                              field("bandwidth", &Price::bandwidth, "What its bytes add")};
  };

  struct Prices {
    Price read;
    Price write;
    static constexpr auto fields = std::tuple{field("read", &Prices::read, "Reads, and metadata calls"),
                                              field("write", &Prices::write, "Writes and syncs")};
  };

  using Channel = WeightedChannel;

  struct Options {
    Located<uint32_t> depth{4};
    Prices cost;
    Duration max_wait = 100ms;
    Duration anticipation = 500us;
    Named<Channel> channels;

    static constexpr auto fields = std::tuple{
        field("depth", &Options::depth, "How many requests may be outstanding"),
        field("cost", &Options::cost, "The device's time that a request is charged"),
        field("max_wait", &Options::max_wait, "A priority that has not been served for this long goes next"),
        field("anticipation", &Options::anticipation, "How long a place is kept for the channel whose turn it is"),
        field("channels", &Options::channels, "Each channel's weight")};
  };

  using Scratch = Scheduler::Place;

  static Result<> configure(const Options& options, Setup& setup) {
    for (const Price& price : {options.cost.read, options.cost.write}) {
      if (price.bandwidth.value.is_paused())
        return bad_input(price.bandwidth.where, "a cost's bandwidth cannot be paused");
    }
    for (const auto& [channel, own] : options.channels) {
      const auto& [weight, where] = own.value.weight;
      if (!(weight >= 1e-6 && weight <= 1e6)) return bad_input(where, "a weight runs from 0.000001 to 1000000");
      WEIR_TRY(setup.use_channel({channel, own.where}));
    }
    return Scheduler::check_depth(options.depth);
  }
  static bool accepts(const Options& /*options*/) { return true; }

  Result<> start(Executor& executor) {
    scheduler.start(executor);
    return {};
  }

  void activate(const Options& options, Context& /*context*/, const std::map<std::string, ChannelId>& ids) {
    const auto& [read, write] = options.cost;
    cost = {{read.call, read.bandwidth.value}, {write.call, write.bandwidth.value}};
    channels.clear();
    for (const auto& [channel, own] : options.channels) channels[ids.at(channel)] = own.value;
    scheduler.set({options.depth.value, options.max_wait, options.anticipation});
  }

  Verdict submit(Request& request, Context& context) {
    const auto found = channels.find(request.options_channel);
    const Channel channel = found != channels.end() ? found->second : Channel{};
    const CostModel::Direction& price = request.op == Op::write || request.op == Op::sync ? cost.write : cost.read;
    const double charge = price.seconds_for(request.due.bytes) / channel.weight.value;
    return scheduler.submit(request, context.scratch<Scratch>(), channel.priority, charge);
  }
  void complete(Request& request, Context& /*context*/) { scheduler.complete(request); }
  void cancel(Request& request, Context& context) { scheduler.cancel(request, context.scratch<Scratch>()); }

  Scheduler scheduler;
  CostModel cost;
  std::unordered_map<ChannelId, Channel> channels;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::WeightedFairQueue)
