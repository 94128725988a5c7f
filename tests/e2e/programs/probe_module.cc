// A module for the tests of upgrades and crashes. They make its other builds by changing the last letter of `build`.
#include <weir/module.hpp>

namespace {

const volatile char build[] = "probe-build-1";
char build_letter() { return build[sizeof build - 2]; }

struct Probe {
  static constexpr auto name = "probe";
  static constexpr auto takes = weir::Kind::any;

  struct Options {
    uint64_t writes = UINT64_MAX;
    static constexpr auto fields = std::tuple{weir::field("writes", &Options::writes, "How many writes may pass")};
  };

  weir::Verdict submit(const weir::Request& request, weir::Context& /*context*/) {
    if (request.path.ends_with("poison") && build_letter() == '1') __builtin_trap();
    if (request.op != weir::Op::write || ++seen <= options.writes) return weir::forward();
    return weir::done(build_letter() == '1' ? -EDQUOT : -ENOSPC);
  }

  [[nodiscard]] weir::SavedState save() const { return {.bytes = std::to_string(seen)}; }

  weir::Result<> restore(const weir::SavedState& state) {
    if (build_letter() == 'X') return weir::fail("this build reads no state");
    seen = std::stoull(build_letter() == 'T' ? "no number" : state.bytes);
    return {};
  }

  Options options;
  uint64_t seen = 0;
};

}  // namespace

WEIR_MODULE(Probe)
