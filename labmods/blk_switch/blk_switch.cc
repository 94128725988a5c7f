#include <deque>
#include <weir/module.hpp>
#include <weir/scheduler.hpp>

namespace weir::labmods {

/// Large requests stay on their device queue. A small request that would wait behind them moves to the idlest queue.
struct BlkSwitch {
  static constexpr auto name = "blk_switch";
  static constexpr auto help = "Steers small requests away from loaded device queues";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::schedules;
  /// How many small requests in a row may overtake a large request, so that large requests are not starved.
  static constexpr uint32_t most_overtakes = 16;

  struct Options {
    Located<uint32_t> depth{16};
    Bytes small = 64_KiB;
    Bytes threshold = 256_KiB;

    static constexpr auto fields = std::tuple{
        field("depth", &Options::depth, "How many requests may be outstanding on each device queue"),
        field("small", &Options::small, "A request up to this size may be steered, and waits ahead of larger ones"),
        field("threshold", &Options::threshold, "A device queue with this much outstanding or waiting is loaded")};
  };

  struct Scratch {
    Bytes size;
    uint16_t queue;
  };

  struct DeviceQueue {
    Bytes load{};
    uint32_t outstanding = 0;
    uint32_t overtakes = 0;
    std::deque<Request*> small;
    std::deque<Request*> large;
  };

  static Result<> configure(const Options& wanted, Setup& /*setup*/) { return Scheduler::check_depth(wanted.depth); }
  static bool accepts(const Options& /*options*/) { return true; }

  Result<> start(Executor& given) {
    executor = &given;
    return {};
  }

  /// The device changes only while the stack is drained, so a queue that is removed here holds no request.
  void activate(const Options& /*options*/, Context& /*context*/, const std::map<std::string, ChannelId>& /*ids*/) {
    queues.resize(executor->device().queues);
    for (DeviceQueue& queue : queues) dispatch(queue);
  }

  Verdict submit(Request& request, Context& context) {
    const Bytes size = request.due.bytes;
    const bool is_small = size <= options.small;
    DeviceQueue* queue = &queues[request.device_queue % queues.size()];
    if (is_small && queue->load >= options.threshold)
      queue = &*std::ranges::min_element(queues, {}, &DeviceQueue::load);
    request.device_queue = static_cast<uint16_t>(queue - queues.data());
    context.scratch<Scratch>() = {size, request.device_queue};
    queue->load += size;
    if (queue->outstanding < options.depth.value) {
      ++queue->outstanding;
      return forward();
    }
    (is_small ? queue->small : queue->large).push_back(&request);
    return hold();
  }

  void complete(Request& /*request*/, Context& context) {
    DeviceQueue& queue = leave(context);
    --queue.outstanding;
    dispatch(queue);
  }

  void cancel(Request& request, Context& context) {
    DeviceQueue& queue = leave(context);
    std::erase(queue.small, &request);
    std::erase(queue.large, &request);
  }

  DeviceQueue& leave(Context& context) {
    const auto [size, index] = context.scratch<Scratch>();
    queues[index].load -= size;
    return queues[index];
  }

  void dispatch(DeviceQueue& queue) const {
    for (; queue.outstanding < options.depth.value && queue.small.size() + queue.large.size() > 0;
         ++queue.outstanding) {
      const bool is_larges_turn = queue.small.empty() || (!queue.large.empty() && queue.overtakes >= most_overtakes);
      queue.overtakes = is_larges_turn || queue.large.empty() ? 0 : queue.overtakes + 1;
      std::deque<Request*>& line = is_larges_turn ? queue.large : queue.small;
      executor->release(*line.front(), forward());
      line.pop_front();
    }
  }

  Options options;
  Executor* executor = nullptr;
  std::vector<DeviceQueue> queues{1};
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::BlkSwitch)
