#include <random>
#include <weir/module.hpp>

namespace weir::labmods {

enum class Injected : uint8_t { eio, enospc, eagain, edquot, erofs, etimedout };
constexpr std::array<const char*, 6> option_names(Injected /*unused*/) {
  return {"EIO", "ENOSPC", "EAGAIN", "EDQUOT", "EROFS", "ETIMEDOUT"};
}

enum class Victim : uint8_t { read, write, sync, meta };
constexpr std::array<const char*, 4> option_names(Victim /*unused*/) { return {"read", "write", "sync", "meta"}; }

struct FaultInjector {
  static constexpr auto name = "fault";
  static constexpr auto help = "Fails or delays requests, to see how a program copes";
  static constexpr auto takes = Kind::any;
  static constexpr std::array error_numbers{EIO, ENOSPC, EAGAIN, EDQUOT, EROFS, ETIMEDOUT};

  struct Options {
    std::optional<Injected> error;
    Located<Duration> delay;
    std::vector<Victim> op;
    Located<double> probability{1};
    uint64_t after = 0;
    uint64_t seed = 1;

    static constexpr auto fields =
        std::tuple{field("error", &Options::error, "What a chosen request fails with; left out, it goes on"),
                   field("delay", &Options::delay, "How long a chosen request is held first"),
                   field("op", &Options::op, "Only these may be chosen"),
                   field("probability", &Options::probability, "The chance that one is chosen"),
                   field("after", &Options::after, "So many of them are spared at first"),
                   field("seed", &Options::seed, "The same seed chooses the same requests")};
  };

  struct Scratch {
    Instant until;
  };

  Result<> configure(const Options& wanted, Setup& /*setup*/) {
    const auto& [probability, where] = wanted.probability;
    if (!(probability >= 0 && probability <= 1)) return bad_input(where, "a probability runs from 0 to 1");
    if (wanted.delay.value > 24h) return bad_input(wanted.delay.where, "a delay is at most 24h");
    random.seed(wanted.seed);
    return {};
  }
  [[nodiscard]] bool accepts(const Options& wanted) const {
    return wanted.seed == options.seed && wanted.after == options.after;
  }

  Verdict submit(Request& request, Context& context) {
    auto& [until] = context.scratch<Scratch>();
    if (!request.resumed()) {
      if (!chooses(request)) return forward();
      until = context.now() + options.delay.value;
    }
    if (context.now() < until) return resume_at(until);
    return options.error ? done(-error_numbers.at(static_cast<size_t>(*options.error))) : forward();
  }

  bool chooses(const Request& request) {
    const Victim victim = is_metadata(request.op) ? Victim::meta : static_cast<Victim>(request.op);
    if (!options.op.empty() && std::ranges::count(options.op, victim) == 0) return false;
    return ++seen > options.after && std::bernoulli_distribution{options.probability.value}(random);
  }

  Options options;
  std::mt19937_64 random;
  uint64_t seen = 0;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::FaultInjector)
