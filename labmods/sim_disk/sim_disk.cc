#include <fmt/core.h>

#include <weir/cost_model.hpp>
#include <weir/device.hpp>
#include <weir/module.hpp>

namespace weir::labmods {

/// Copies the bytes at once, and delays the answer until the simulated device would have finished the request.
struct SimDisk {
  static constexpr auto name = "sim_disk";
  static constexpr auto help = "A block device in memory whose queues each serve one request at a time, in order";
  static constexpr auto takes = Kind::block;
  static constexpr auto role = Role::driver;
  static constexpr uint32_t most_queues = 1024;

  struct Options {
    Located<Bytes> size;
    Located<ByteRate> bandwidth{{static_cast<double>((200_MiB).count)}};
    Located<Duration> latency{100us};
    Located<uint32_t> queues{1};

    static constexpr auto fields =
        std::tuple{required_field("size", &Options::size, "The device's size"),
                   field("bandwidth", &Options::bandwidth, "Of each queue"),
                   field("latency", &Options::latency, "What any request takes, beside its size over the bandwidth"),
                   field("queues", &Options::queues, "How many requests it can serve at once")};
  };

  struct Scratch {
    Instant ends_at;
  };

  Result<> configure(const Options& wanted, Setup& /*setup*/) {
    if (wanted.bandwidth.value.is_paused()) return bad_input(wanted.bandwidth.where, "a disk cannot be paused");
    if (wanted.latency.value > 1h) return bad_input(wanted.latency.where, "a latency is at most 1h");
    if (wanted.queues.value == 0 || wanted.queues.value > most_queues) {
      return bad_input(wanted.queues.where, fmt::format("a disk has 1 to {} queues", most_queues));
    }
    busy_until.resize(wanted.queues.value);
    return MemoryDevice::check_size(wanted.size);
  }
  [[nodiscard]] bool accepts(const Options& wanted) const {
    return wanted.size.value == options.size.value && wanted.queues.value == options.queues.value;
  }
  Result<> start(Executor& /*executor*/) { return memory.open(options.size.value); }
  [[nodiscard]] Geometry geometry() const {
    return {.size = options.size.value, .queues = static_cast<uint16_t>(busy_until.size())};
  }

  Verdict submit(Request& request, Context& context) {
    auto& scratch = context.scratch<Scratch>();
    if (request.resumed()) return context.now() < scratch.ends_at ? resume_at(scratch.ends_at) : done(request.result);
    if (const int error = geometry().check(request); error != 0) return done(error);

    const CostModel::Direction cost{options.latency.value, options.bandwidth.value};
    Instant& free_at = busy_until[request.device_queue % busy_until.size()];
    scratch.ends_at = free_at = std::max(free_at, context.now()) + cost.time_for(Bytes{request.data.size()});
    return request.size > MemoryDevice::largest_quick_copy ? compute() : work(request, scratch);
  }

  Verdict work(Request& request, const Scratch& scratch) const {
    request.result = memory.carry_out(request);
    return resume_at(scratch.ends_at);
  }

  Options options;
  MemoryDevice memory;
  std::vector<Instant> busy_until;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::SimDisk)
