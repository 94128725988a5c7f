#include <weir/module.hpp>

#include "store.hpp"

namespace weir::labmods {

struct Labkvs {
  static constexpr auto name = "labkvs";
  static constexpr auto help = "Stores keys and values in a log on a block device";
  static constexpr auto takes = Kind::key_value;
  static constexpr auto emits = Kind::block;

  struct Options {
    bool format = true;
    Located<Duration> sync_after{5s};
    std::optional<Bytes> shared_cache;
    Located<bool> share_with_allowed{false};

    static constexpr auto fields = std::tuple{
        field("format", &Options::format, "Whether an empty device is given a new store"),
        field("sync_after", &Options::sync_after, "How long a write may wait for a sync that nobody asks for"),
        field("shared_cache", &Options::shared_cache,
              "The most memory for values that callers read by themselves; 0 for none"),
        field("share_with_allowed", &Options::share_with_allowed,
              "Whether all users in `allow` may read that memory, and not only root and the runtime's user")};
  };

  static Result<> configure(const Options& wanted, Setup& setup) {
    setup.remembers_the_rest();
    setup.shares_cache(wanted.shared_cache, wanted.share_with_allowed);
    if (wanted.sync_after.value >= 1ms && wanted.sync_after.value <= 24h) return {};
    return bad_input(wanted.sync_after.where, "`sync_after` runs from 1ms to 24h");
  }
  static bool accepts(const Options& /*options*/) { return true; }

  Task<Result<>> start(Executor& executor) {
    Result<std::unique_ptr<labkvs::Store>> opened = co_await labkvs::Store::open(executor, options.format);
    if (!opened) co_return Failure{opened.error()};
    store = std::move(*opened);
    store->sync_after = options.sync_after.value;
    co_return Result<>{};
  }
  void activate(const Options& wanted, Context& /*context*/,
                const std::map<std::string, ChannelId>& /*channels*/) const {
    store->sync_after = wanted.sync_after.value;
  }
  Task<> stop() {
    co_await store->stop();
    store.reset();
  }

  Verdict submit(Request& request, Context& /*context*/) const { return store->submit(request); }

  Options options;
  std::unique_ptr<labkvs::Store> store;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Labkvs)
